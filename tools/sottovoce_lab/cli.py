"""The lab's commands, which join `sottovoce lab` through an entry point."""

from sottovoce.commands.registry import CommandTable

COMMANDS: CommandTable = {
    "For a study's own models": {
        "train": "sottovoce_lab.commands.training",
        "rescore": "sottovoce_lab.commands.rescore",
        "calibrate": "sottovoce_lab.commands.training",
    },
    "For evaluation": {
        "simulate": "sottovoce_lab.commands.simulation",
        "evaluate": "sottovoce_lab.commands.evaluation",
        "privacy": "sottovoce_lab.commands.disguise_evaluation",
        "compare": "sottovoce_lab.commands.evaluation",
        "reproduce": "sottovoce_lab.commands.evaluation",
        "bench": "sottovoce_lab.commands.bench",
    },
    "For developers": {
        "corpora": "sottovoce_lab.commands.corpora",
        "demo": "sottovoce_lab.commands.training",
        "examples": "sottovoce_lab.commands.annotation",
        "votes": "sottovoce_lab.commands.annotation",
    },
}
