"""A prepared statement gives what SQLAlchemy gives."""

from sqlalchemy import JSON, Boolean, Integer, Text, bindparam, func, literal, select, type_coerce, union_all

from mailmcp.store.db.prepared import Prepared

NUMBERS = union_all(*(select(literal(n).label("n")) for n in (1, 2, 3))).subquery().c.n
AMONG = NUMBERS.in_(bindparam("among", expanding=True))


async def test_rows_equal_those_of_sqlalchemy(world):
    listed = select(NUMBERS, AMONG.label("among")).where(AMONG).order_by(NUMBERS)
    above = select(NUMBERS).where(bindparam("above", 1, type_=Integer) < NUMBERS).order_by(NUMBERS)
    decoded = select(
        type_coerce(func.json_array(1), JSON).label("json"), literal(1).cast(Boolean).label("true")
    )
    cases = [
        *[(listed, {"among": among}) for among in ([1, 3], [], [2], [3, 2])],
        (above, {}),
        (above, {"above": 2}),
        (select(func.aggregate_strings(NUMBERS.cast(Text), "-")), {}),
        (decoded, {}),
    ]
    prepared = {statement: Prepared(statement) for statement, _ in cases}

    def compare(tx):
        for statement, values in cases:
            rows = prepared[statement].all(tx, **values)
            assert [repr(tuple(row)) for row in rows] == [
                repr(tuple(row)) for row in tx.execute(statement, values)
            ]

    await world.db.read(compare)
