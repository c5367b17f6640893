"""The generated pages, by their files' names."""

from poollet.cli.manual.condition_table import conditions_page
from poollet.cli.manual.field_table import fields_page
from poollet.cli.manual.option_table import options_page

PAGES = {"options.md": options_page, "fields.md": fields_page, "conditions.md": conditions_page}
