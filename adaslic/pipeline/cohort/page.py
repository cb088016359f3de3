"""A cohort on one self-contained page: its failures, then a thumbnail of each case."""

import base64
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import jinja2

import adaslic
from adaslic.storage.ledger import THUMBNAIL, Ledger, Record


def write_page(
    file: IO[bytes], ledger: Ledger, records: Sequence[Record], settings: Mapping[str, Any]
) -> None:
    def thumbnail(record: Record) -> str:
        return base64.b64encode(ledger.part(record, THUMBNAIL)).decode()

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, ""), autoescape=True)
    finished = [record for record in records if record.measures]
    with ThreadPoolExecutor(16) as pool:
        page = templates.get_template("page.html").stream(
            cases=zip(finished, pool.map(thumbnail, finished), strict=True),
            finished=len(finished),
            failures=[record for record in records if not record.measures],
            settings={
                key: value for key, value in settings.items() if value is not None and value is not False
            },
            version=adaslic.__version__,
        )
        page.dump(file, "utf-8", "backslashreplace")
