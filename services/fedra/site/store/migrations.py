"""The formats of a site's store, as the migrations that lead from each to the next.

A migration spells out the formats that it reads and writes. It must work the same when the code has moved on.
"""

import hashlib
import json
import re
from functools import partial

from fedra.runtime.database import Database, Migration, statements
from fedra.site.store.encrypted import EncryptedStore, StoreKey

_FIELDS_OF_FORMAT_1 = """
    e_magic e_cblp e_cp e_crlc e_cparhdr e_minalloc e_maxalloc e_ss e_sp e_csum e_ip e_cs e_lfarlc e_ovno
    e_oemid e_oeminfo e_lfanew Machine NumberOfSections TimeDateStamp PointerToSymbolTable NumberOfSymbols
    SizeOfOptionalHeader Characteristics Magic MajorLinkerVersion MinorLinkerVersion SizeOfCode
    SizeOfInitializedData SizeOfUninitializedData AddressOfEntryPoint BaseOfCode BaseOfData ImageBase
    SectionAlignment FileAlignment MajorOperatingSystemVersion MinorOperatingSystemVersion MajorImageVersion
    MinorImageVersion MajorSubsystemVersion MinorSubsystemVersion SizeOfImage SizeOfHeaders CheckSum
    Subsystem DllCharacteristics SizeOfStackReserve SizeOfStackCommit SizeOfHeapReserve SizeOfHeapCommit
    LoaderFlags NumberOfRvaAndSizes EXPORT_VA EXPORT_Size IMPORT_VA IMPORT_Size RESOURCE_VA RESOURCE_Size
    EXCEPTION_VA EXCEPTION_Size SECURITY_VA SECURITY_Size BASERELOC_VA BASERELOC_Size DEBUG_VA DEBUG_Size
    COPYRIGHT_VA COPYRIGHT_Size GLOBALPTR_VA GLOBALPTR_Size TLS_VA TLS_Size LOAD_CONFIG_VA LOAD_CONFIG_Size
    BOUND_IMPORT_VA BOUND_IMPORT_Size IAT_VA IAT_Size DELAY_IMPORT_VA DELAY_IMPORT_Size COM_DESCRIPTOR_VA
    COM_DESCRIPTOR_Size SectionsMinRawSize SectionsMaxRawSize SectionsMinVirtualSize SectionsMaxVirtualSize
    ExecutableSections WritableSections WritableExecutableSections EmptySections EntryPointSection
    NumberOfDLLs TotalDLLCalls
""".split()  # noqa: SIM905

_create_records = statements(
    "CREATE TABLE records (kind TEXT NOT NULL, tag BLOB NOT NULL, sealed BLOB NOT NULL, UNIQUE (kind, tag))",
    "CREATE INDEX in_order ON records (kind)",
)

_create_damage_list = statements(
    "CREATE TABLE damaged (kind TEXT NOT NULL, tag BLOB NOT NULL, PRIMARY KEY (kind, tag))",
    """CREATE TRIGGER mended AFTER INSERT ON sealed_records
        BEGIN DELETE FROM damaged WHERE kind = new.kind AND tag = new.tag; END""",
    """CREATE TRIGGER deleted AFTER DELETE ON sealed_records
        BEGIN DELETE FROM damaged WHERE kind = old.kind AND tag = old.tag; END""",
)


def _add_schemas(key: StoreKey, database: Database) -> None:
    """Format 2: records say which fields they have, corrections are kept twice, and damage is listed."""
    # Under a new name, the table is out of reach of a command of 0.1.0 that is still running.
    database.run("ALTER TABLE records RENAME TO sealed_records")
    records = EncryptedStore(database, key)
    records.check_key()
    _create_damage_list(database)
    schema = json.dumps(_FIELDS_OF_FORMAT_1).encode()
    schema_id = hashlib.sha256(schema).hexdigest()[:16]
    for name in (schema_id, f"{schema_id} copy"):
        records.put("schema", name, schema)

    def with_schema(sha256: str, content: bytes) -> bytes:
        head, _, values = content.partition(b"\0")
        name, sources, correction, forgotten = json.loads(head)
        if correction or forgotten:
            records.put("correction", sha256, json.dumps([correction, forgotten]).encode())
        new_head = [name, sources, correction, forgotten, schema_id if values else ""]
        return json.dumps(new_head).encode() + b"\0" + values

    records.rewrite("file", with_schema)
    if calibration := records.get_intact("state", "calibration"):
        rate, _, values = calibration.partition(b"\0")
        head = json.dumps({"false_alarms": json.loads(rate), "fields": _FIELDS_OF_FORMAT_1})
        records.put("state", "calibration", head.encode() + b"\0" + values)


def _read_labels_anew(key: StoreKey, database: Database) -> None:
    """Format 3: more words mean benign or unlabelled, and a column's name can turn 0 and 1 round.

    Labels stay as they were stored. They are to be counted again, and watched tables to be read again.
    So is each file in a label's folder: a program now has lists, and anything else may be an archive.
    """
    records = EncryptedStore(database, key)
    if records.has("state", "counts"):
        records.put("state", "counts", b"null")
    tables = tuple(name.removeprefix(".") for name, _ in records.items("table"))
    for name, content in records.items("seen"):
        label, path, *_ = json.loads(name)
        seen = json.loads(content)
        may_have_lists = seen.get("sha256") or re.search(r"(?i)\.(zip|(jsonl|ndjson)(\.gz)?)$", path)
        _, label_column, _ = seen.get("options", (None, None, None))
        may_be_turned = re.search("(?i)benign|clean|good|legit|normal|safe|trust|no[nt]", label_column or "")
        if path.endswith(tables) or may_be_turned or label or may_have_lists:
            records.delete("seen", name)


def store_migrations(key: StoreKey) -> tuple[Migration, ...]:
    """Format N is what the first N of these make. To change the format, add one at the end."""
    return _create_records, partial(_add_schemas, key), partial(_read_labels_anew, key)
