"""The generated pages, by their files' names."""

from tools.manual.condition_table import conditions_page
from tools.manual.field_table import fields_page
from tools.manual.option_table import options_page

PAGES = {"options.md": options_page, "fields.md": fields_page, "conditions.md": conditions_page}
