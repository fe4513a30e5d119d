"""Build xlsx files."""

import io

import xlsxwriter


def build_workbook(sheets, merged_range=None):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            if merged_range:
                sheet.merge_range(merged_range, "")
            for row_index, row in enumerate(rows, 1):
                sheet.write_row(row_index, 1, row)
            if name == "hidden":
                sheet.hide()
    return content.getvalue()
