"""Tables that can be read in a terminal and pasted into the docs."""


def print_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows)]
    for row in (header, ["-" * width for width in widths], *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print()
