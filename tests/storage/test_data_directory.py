from sottovoce.storage.data_directory import DataDirectory


def test_the_files_of_a_day_come_in_the_order_of_writing(tmp_path):
    names = ["2027-01-01.arff", "2027-01-01.2.arff", "2027-01-01.10.arff", "2027-01-02.arff"]
    (tmp_path / "results").mkdir()
    for name in names:
        (tmp_path / "results" / name).touch()
    assert [path.name for path in DataDirectory(tmp_path).list_table_files("results")] == names
