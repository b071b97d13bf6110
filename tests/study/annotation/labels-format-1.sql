-- The tables, indexes and triggers of a labels database on which 0.2.0 has served its page.
CREATE TABLE IF NOT EXISTS annotators (name TEXT PRIMARY KEY, token_hash TEXT, expires REAL, may_download INT);
CREATE TABLE IF NOT EXISTS answers (  -- with no label yet, the clip is lent to that annotator
    clip INT, annotator TEXT, label TEXT, valence INT, arousal INT, time REAL, PRIMARY KEY (clip, annotator));
CREATE INDEX IF NOT EXISTS by_annotator ON answers (annotator, time);
CREATE INDEX IF NOT EXISTS by_label ON answers (label, time);
CREATE TABLE IF NOT EXISTS downloads (time REAL, annotator TEXT, part INT, byte_range TEXT);
PRAGMA user_version = 1;
CREATE TABLE IF NOT EXISTS shards (shard INTEGER PRIMARY KEY, path TEXT UNIQUE, changed_ns INT);
CREATE TABLE IF NOT EXISTS clips (clip INTEGER PRIMARY KEY, shard INT, bytes INT, taken INT DEFAULT 0);
CREATE INDEX IF NOT EXISTS by_need ON clips (taken DESC, clip);
CREATE INDEX IF NOT EXISTS by_shard ON clips (shard);
CREATE TRIGGER IF NOT EXISTS on_insert AFTER insert ON answers
    BEGIN UPDATE clips SET taken = (SELECT count(*) + 1000 * total(label IS 'names_someone') FROM answers
    WHERE answers.clip = clips.clip AND label IS NOT 'skipped') WHERE clip = new.clip; END;
CREATE TRIGGER IF NOT EXISTS on_update AFTER update ON answers
    BEGIN UPDATE clips SET taken = (SELECT count(*) + 1000 * total(label IS 'names_someone') FROM answers
    WHERE answers.clip = clips.clip AND label IS NOT 'skipped') WHERE clip = new.clip; END;
CREATE TRIGGER IF NOT EXISTS on_delete AFTER delete ON answers
    BEGIN UPDATE clips SET taken = (SELECT count(*) + 1000 * total(label IS 'names_someone') FROM answers
    WHERE answers.clip = clips.clip AND label IS NOT 'skipped') WHERE clip = old.clip; END;
