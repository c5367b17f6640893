"""The generated pages, by their paths under docs/."""

from tools.manual.command_table import commands_page
from tools.manual.condition_table import conditions_page
from tools.manual.field_table import fields_page
from tools.manual.option_table import options_page

PAGES = {
    "reference/commands.md": commands_page,
    "reference/options.md": options_page,
    "reference/fields.md": fields_page,
    "reference/conditions.md": conditions_page,
}
