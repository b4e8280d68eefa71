"""What the tests of intake share: making zips and folders, and damaging bytes."""

import io
import zipfile


class RawName(zipfile.ZipInfo):
    """A member whose name is written as given, without the flag for UTF-8."""

    def _encodeFilenameFlags(self):
        return self.filename.encode("latin-1"), self.flag_bits


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            if isinstance(name, str | bytes):
                is_text = isinstance(name, str)
                name = zipfile.ZipInfo(name) if is_text else RawName(name.decode("latin-1"))
            archive.writestr(name, data, method)
    return buffer.getvalue()


def written(path, files):
    """A zip of the files if the path is named like one, or else a folder of them."""
    if path.suffix == ".zip":
        path.write_bytes(zipped(files))
        return path
    for name, data in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_bytes(data)
    return path


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.choice([0, 0, 1, 2, 8])):
        start = chance.randrange(len(data) + 1)
        piece = chance.choice([b"", b"\0", b"\xff\xff", b'"', b"[", b"\\ud800", b"\n", b",", None])
        piece = chance.randbytes(2) if piece is None else piece
        data[start : start + chance.choice([len(piece), len(piece), 0, 40])] = piece
    return bytes(data)
