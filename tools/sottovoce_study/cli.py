"""The study's commands, which join the command line through an entry point."""

from sottovoce.commands.registry import CommandTable, LazyGroup

COMMANDS: CommandTable = {
    "For annotation": {
        "serve": "sottovoce_study.commands.annotation",
        "annotators": "sottovoce_study.commands.annotation",
        "labels": "sottovoce_study.commands.labels",
    },
    "For researchers": {
        "days": "sottovoce_study.commands.report",
        "trends": "sottovoce_study.commands.report",
        "report": "sottovoce_study.commands.report",
        "participants": "sottovoce_study.commands.participants",
        "audit": "sottovoce_study.commands.audit",
        "lab": __name__,
    },
}

WORKSTATION_COMMANDS: CommandTable = {
    "For running a study": {
        "key": "sottovoce_study.commands.provision",
        "provision": "sottovoce_study.commands.provision",
        "collect": "sottovoce_study.commands.collect",
        "devices": "sottovoce_study.commands.devices",
        "fleet": "sottovoce_study.commands.fleet",
        "settings": "sottovoce_study.commands.settings",
        "retire": "sottovoce_study.commands.provision",
        "publish": "sottovoce_study.commands.publish",
    },
}

lab_group = LazyGroup(
    "lab",
    WORKSTATION_COMMANDS,
    "sottovoce.lab_commands",
    help="The workstation: collect, publish, train, evaluate and benchmark.",
)
