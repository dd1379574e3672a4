"""Runs that an older release stored, or starts on the new schema, can be found."""

import json
from contextlib import closing

from sagaflow.store import finding, id_index
from sagaflow.store.db.database import Database
from tests.support.database import migrate, query, unique_name
from tests.upgrade.releases import FROZEN

# With the arguments that release 0001 passes.
_OLD_START = """
SELECT sagaflow.start('Rolling', saga, plan, input, secret::text, queue, NULL, 0, NULL, NULL)
FROM sagaflow.run WHERE id = 'not-begun'
"""


def test_each_run_is_found_by_a_part_of_its_id_and_by_its_keys(postgres):
    url = postgres.create_database(unique_name("released"))
    query(url, (FROZEN / "0001.sql").read_text(encoding="utf-8"))
    ids = [*json.loads((FROZEN / "0001.json").read_text())["runs"], "Rolling"]
    query(migrate(url), _OLD_START)
    keys = query(url, "SELECT DISTINCT key::text, run_id FROM sagaflow.attempt WHERE kind = 'call'")

    with closing(Database(url)) as database:

        def search(text):
            return [run.id for run in finding.list_runs(database, search=text)]

        for unindexed in (len(ids), 0):
            for id in ids:
                assert search(id.upper())[0] == id
                assert set(search(id[1:4])) == {each for each in ids if id[1:4] in each.lower()}
            assert id_index.pack(database, enough=1) == unindexed
        assert {"new-key", "in-keyed-call", "refunding"} <= {id for _, id in keys}
        assert [(key, *search(key)) for key, _ in keys] == keys
