"""The commands, and their help. Each is a thin call to the method of `Lake` that has its name."""

from cyclopts import App, Group, Parameter

from spikelake.cli.commands import adding, keeping, modelling, reading
from spikelake.version import __version__

app = App(
    name="spikelake",
    help="A lab's neurons as tables: spikes in, features and cell types out, all in SQL.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
    suppress_keyboard_interrupt=False,
)
GROUPS = {"Data": adding, "Models": modelling, "Results": reading, "History and care": keeping}

for place, (title, module) in enumerate(GROUPS.items()):
    group = Group(title, sort_key=place)
    for position, command in enumerate(module.COMMANDS):
        app.command(command, group=group, sort_key=(place, position))
for flag in (*app.help_flags, *app.version_flags):
    app[flag].group = "Options"
