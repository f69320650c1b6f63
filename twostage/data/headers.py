"""Finding the header among the first rows of a table, below any title."""

from itertools import zip_longest

from twostage.data.names import is_flag, number, shape, stem
from twostage.data.tables import CellTest

Row = list[str]


def find_header(head: list[list[str]], is_heading: CellTest, is_id: CellTest) -> tuple[int, list[str]]:
    """Return where the data starts among the first rows, and the header, which is blank where there is none."""
    filled = [sum(map(bool, row)) for row in head]
    # A title may hold a word such as "Name" too, so the header is the fullest row with the most such words.
    known = {}
    for at, row in enumerate(head):
        others = [other for other in head if other != row]
        headings = [
            cell
            for position, cell in enumerate(row)
            if is_heading(cell) and not any(other[position : position + 1] == [cell] for other in others)
        ]
        # Classes and features may be headed by numbers that are also the names of files.
        names_image = is_id(row[0]) or any(is_id(cell) and not cell.isdigit() for cell in row)
        if headings and not names_image and not any(map(_is_fraction, row)):
            known[at] = filled[at], len(headings)
        elif any(map(is_id, row)) and filled[at] > 1:
            break
    if known and filled[best := max(known, key=known.__getitem__)] >= min(2, max(filled)) - (not head[best][0]):
        if best + 1 < len(head) and _are_subheadings(head[best + 1], head[best], is_heading, is_id):
            return best + 2, [low or top for top, low in zip_longest(*head[best : best + 2], fillvalue="")]
        return best + 1, head[best]
    least = max(min(2, max(filled)), sorted(filled)[len(filled) // 2] // 2)
    rows = [at for at, row in enumerate(head) if filled[at] >= least or is_id(row[0])]
    data = next((at for at in rows if _looks_like_data(head[at], head[at + 1 :], is_id)), rows[0] + 1)
    if data == rows[0]:
        return data, [""] * max(map(len, head[data:]))
    best = max(reversed(range(data)), key=filled.__getitem__)
    return best + 1, head[best]


def _are_subheadings(row: Row, header: Row, is_heading: CellTest, is_id: CellTest) -> bool:
    """Tell whether a row names the columns under a heading that is merged across them, and is blank under the ids."""
    cells = list(zip_longest(header, row, fillvalue=""))
    are_names = not any(is_id(low) or is_flag(low) or number(low) is not None for low in row if low)
    return are_names and any(low and not top for top, low in cells) and any(is_heading(t) and not b for t, b in cells)


def _is_fraction(cell: str) -> bool:
    return not cell.isalnum() and number(cell) is not None


def _looks_like_data(row: Row, below: list[list[str]], is_id: CellTest) -> bool:
    cells = [cell for cell in row if cell]
    numbers = [cell for cell in cells if number(cell) is not None]
    # pandas heads an array's columns 0, 1, 2 and so on.
    counted = len(numbers) > 1 and numbers == [str(count) for count in range(len(numbers))]
    if counted and len(numbers) > 2:
        return False
    if len(numbers) == len(cells) or any(is_id(cell) or stem(cell) != cell for cell in cells):
        return True
    columns = zip_longest(*below[:5], fillvalue="")
    return any(
        cell and not (counted and cell in numbers) and shape(cell) in map(shape, column)
        for cell, column in zip(row, columns, strict=False)
    )
