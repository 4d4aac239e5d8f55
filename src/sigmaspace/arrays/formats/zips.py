"""Opening a zip's member, which may be far larger than the zip says."""

import bz2
import copy
import lzma
from typing import IO
from zipfile import ZIP_BZIP2, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

PIECE_BYTES = 2**20
#: In a zip, LZMA's five bytes of properties follow four bytes of a header.
LZMA_PROPERTIES = slice(4, 9)
#: In a file of its own, which is what the decompressor expects, the size follows the properties.
UNKNOWN_SIZE = b"\xff" * 8


def open_member(archive: ZipFile, info: ZipInfo) -> IO[bytes]:
    """Open a member, unless it is larger than it declares.

    `zipfile` unpacks all the bzip2 or LZMA that it has read, and only then cuts it, so those are measured first.
    """
    if info.compress_type in (ZIP_BZIP2, ZIP_LZMA):
        try:
            _require_declared_size(archive, info)
        except (OSError, EOFError, lzma.LZMAError) as error:
            raise BadZipFile(f"{info.filename} is damaged ({error})") from error
    return archive.open(info)


def _require_declared_size(archive: ZipFile, info: ZipInfo) -> None:
    is_lzma = info.compress_type == ZIP_LZMA
    decompressor = lzma.LZMADecompressor(lzma.FORMAT_ALONE) if is_lzma else bz2.BZ2Decompressor()
    with _open_packed(archive, info) as file:
        if is_lzma:
            properties = file.read(LZMA_PROPERTIES.stop)[LZMA_PROPERTIES]
            decompressor.decompress(properties + UNKNOWN_SIZE)
        size = 0
        while not decompressor.eof:
            packed = b""
            if decompressor.needs_input:
                packed = file.read(PIECE_BYTES)
                if not packed:
                    return
            size += len(decompressor.decompress(packed, PIECE_BYTES))
            if size > info.file_size + PIECE_BYTES:  # LZMA with no end marker may give a few bytes more
                raise BadZipFile(f"{info.filename} is larger than the {info.file_size:,} bytes that its zip declares")


def _open_packed(archive: ZipFile, info: ZipInfo) -> IO[bytes]:
    """Open a member's compressed bytes, by describing it to `zipfile` as one that is not compressed."""
    stored = copy.copy(info)
    stored.compress_type = ZIP_STORED
    stored.file_size = info.compress_size
    del stored.CRC  # which is that of the unpacked bytes
    return archive.open(stored)
