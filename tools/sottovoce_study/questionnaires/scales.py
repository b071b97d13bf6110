"""The known scales: their score ranges, their recall periods, and the column names that hold their totals."""

import re
from dataclasses import dataclass

DEFAULT_RECALL_DAYS = 14


@dataclass(frozen=True)
class Scale:
    title: str
    pattern: str  # matches its name in lower case, without separators
    minimum: int
    maximum: int
    recall_days: int


# A name without a version, such as "gds", gets the widest range of its versions.
SCALES = (
    Scale("PHQ-9", "phq9?", 0, 27, 14),
    Scale("PHQ-8", "phq8", 0, 24, 14),
    Scale("PHQ-4", "phq4", 0, 12, 14),
    Scale("PHQ-2", "phq2", 0, 6, 14),
    Scale("PHQ-15", "phq15", 0, 30, 28),
    Scale("GAD-7", "gad7?", 0, 21, 14),
    Scale("GAD-2", "gad2", 0, 6, 14),
    Scale("GDS", "gds(30)?", 0, 30, 7),
    Scale("GDS-15", "gds(15|sf)", 0, 15, 7),
    Scale("GDS-5", "gds5", 0, 5, 7),
    Scale("GDS-4", "gds4", 0, 4, 7),
    Scale("CES-D", "cesd(20)?", 0, 60, 7),
    Scale("CES-D-10", "cesd10", 0, 30, 7),
    Scale("CES-D-8", "cesd8", 0, 24, 7),
    Scale("HADS", "hads", 0, 42, 7),
    Scale("HADS anxiety", "hads(a|anx|anxiety)", 0, 21, 7),
    Scale("HADS depression", "hads(d|dep|depression)", 0, 21, 7),
    Scale("DASS", "dass(21|42)?", 0, 126, 7),
    Scale("DASS anxiety", "dass(21|42)?(a|anx|anxiety)", 0, 42, 7),
    Scale("DASS depression", "dass(21|42)?(d|dep|depression)", 0, 42, 7),
    Scale("DASS stress", "dass(21|42)?(s|stress)", 0, 42, 7),
    Scale("QIDS", "qids(sr|c)?(16)?", 0, 27, 7),
    Scale("MADRS", "madrs", 0, 60, 7),
    Scale("HAM-D", "(hamd|hdrs)(21|24)?", 0, 76, 7),
    Scale("HAM-D-17", "(hamd|hdrs)17", 0, 54, 7),  # some printings end at 52
    Scale("WHO-5", "who5", 0, 100, 14),  # raw, up to 25, or as a percentage
    Scale("WEMWBS", "wemwbs", 14, 70, 14),
    Scale("SWEMWBS", "swemwbs", 7, 35, 14),
    Scale("BDI-II", "bdi(ii|2)?", 0, 63, 14),
    Scale("PSQI", "psqi(global)?", 0, 21, 30),
    Scale("PSS", "pss(14)?", 0, 56, 30),
    Scale("PSS-10", "pss10", 0, 40, 30),
    Scale("PSS-4", "pss4", 0, 16, 30),
    Scale("K6", "k6", 0, 30, 30),  # items count from 0 or from 1, by country
    Scale("K10", "k10", 0, 50, 30),
    Scale("LSNS", "lsns(18)?", 0, 90, 30),
    Scale("LSNS-R", "lsnsr", 0, 60, 30),
    Scale("LSNS-6", "lsns6", 0, 30, 30),
    Scale("MMSE", "mmse", 0, 30, DEFAULT_RECALL_DAYS),  # a test of cognition has no recall period of its own
    Scale("MoCA", "moca", 0, 30, DEFAULT_RECALL_DAYS),
)
TOTAL_PATTERN = "(?:total|tot|sum|score)"
_TOTAL_COLUMNS = [(scale, re.compile(f"{TOTAL_PATTERN}*(?:{scale.pattern}){TOTAL_PATTERN}*")) for scale in SCALES]


def normalise_column_name(heading: str) -> str:
    """Returns `heading` as an identifier for R and pandas: "PHQ-9 total" becomes `phq_9_total`."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def find_total_scale(name: str) -> Scale | None:
    """Returns the scale whose total a column called `name` holds, as `phq9`, `phq_9_total` or `total_gds15` do."""
    if re.search(r"\d_\d", name):  # `phq_1_5` and `gds_3_0` are not PHQ-15 and GDS-30
        return None
    return next((scale for scale, pattern in _TOTAL_COLUMNS if pattern.fullmatch(name.replace("_", ""))), None)


def find_mentioned_scale(name: str) -> Scale | None:
    """Returns the scale that some consecutive words of `name` spell, as in `date_phq9` or `gds_15_total_week2`."""
    words = re.sub(r"(?<=[a-z\d])(?=total|score|date)", "_", name).split("_")
    phrases = (words[start : start + length] for length in (3, 2, 1) for start in range(len(words) - length + 1))
    return next(filter(None, (find_total_scale("_".join(phrase)) for phrase in phrases)), None)


def is_same_instrument(scale: Scale | None, other: Scale | None) -> bool:
    """Returns whether both are known, and are versions or subscales of one instrument."""
    if not (scale and other):
        return False
    return re.split(r"[- ]", scale.title)[0] == re.split(r"[- ]", other.title)[0]
