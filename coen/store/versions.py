"""A model's versions: immutable manifests over shared, checksummed files, and one pointer."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from coen.errors import DamagedStoreError, InvalidInputError, NotFoundError
from coen.store.records import Draft, Manifest, Pointer, Tag
from coen.store.storage import Storage

_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def model_names(storage: Storage) -> list[str]:
    return [name for name in storage.names("models") if _MODEL_NAME.fullmatch(name)]


def model_prefix(model: str) -> str:
    if not _MODEL_NAME.fullmatch(model):
        raise InvalidInputError(
            f"{model[:80]!r} cannot name a model. Use up to 64 letters, digits, dots, dashes "
            "and underscores, starting with a letter or digit."
        )
    return f"models/{model}"


class Versions:
    def __init__(self, storage: Storage, model: str) -> None:
        self.model = model
        self._storage = storage
        self._prefix = model_prefix(model)

    def pointer(self) -> Pointer | None:
        data = self._storage.read(f"{self._prefix}/active.json")
        return None if data is None else Pointer.from_bytes(data)

    def active(self) -> Pointer:
        pointer = self.pointer()
        if pointer is None:
            raise NotFoundError(
                f"The model {self.model!r} has learnt nothing yet. Teach it a task first."
            )
        return pointer

    def active_manifest(self) -> Manifest | None:
        pointer = self.pointer()
        return self.manifest(pointer) if pointer else None

    def manifest(self, tag: Tag) -> Manifest:
        return Manifest.from_bytes(self._read(tag.manifest_sha256))

    def tag(self, version: int) -> Tag:
        data = self._storage.read(f"{self._prefix}/versions/{version}.json")
        if data is None:
            raise NotFoundError(
                f"The model {self.model!r} has no version {version}. List its versions to see all."
            )
        return Tag.from_bytes(data)

    def history(self) -> list[Manifest]:
        """Every version whose manifest is whole: one damaged version must not hide the rest."""
        manifests = []
        for version in self.numbers():
            with suppress(DamagedStoreError):
                manifests.append(self.manifest(self.tag(version)))
        return manifests

    def files(self, manifest: Manifest) -> Mapping[str, bytes]:
        """The version's files by name, each read and verified when it is asked for."""
        return _Files(self, manifest.files)

    def add(self, draft: Draft, files: Mapping[str, bytes], base: Pointer | None) -> Manifest:
        """Saves a version under the next number, without activating it."""
        digests = {name: self._write(data) for name, data in files.items()}
        while True:
            manifest = Manifest(
                **dict(draft),
                version=max(self.numbers(), default=0) + 1,
                parent=base.version if base else None,
                parent_generation=base.generation if base else 0,
                files=digests,
            )
            tag = Tag(version=manifest.version, manifest_sha256=self._write(manifest.to_bytes()))
            key = f"{self._prefix}/versions/{manifest.version}.json"
            if self._storage.swap(key, None, tag.to_bytes()):
                return manifest

    def activate(self, manifest: Manifest) -> bool:
        """Makes a new version live, unless the pointer has moved since its learning began."""
        pointer = self.pointer()
        if (pointer.generation if pointer else 0) == manifest.parent_generation:
            return self.move(pointer, manifest.version)
        return pointer is not None and pointer.version == manifest.version

    def move(self, pointer: Pointer | None, version: int) -> bool:
        """Points at `version`, unless someone else has moved `pointer` first."""
        moved = Pointer(
            version=version,
            manifest_sha256=self.tag(version).manifest_sha256,
            generation=pointer.generation + 1 if pointer else 1,
        )
        expected = pointer.to_bytes() if pointer else None
        return self._storage.swap(f"{self._prefix}/active.json", expected, moved.to_bytes())

    def verify(self, manifest: Manifest) -> None:
        for digest in manifest.files.values():
            self._read(digest)

    def numbers(self) -> list[int]:
        names = self._storage.names(f"{self._prefix}/versions")
        return sorted(int(match[1]) for n in names if (match := re.fullmatch(r"(\d+)\.json", n)))

    def _write(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        key = f"{self._prefix}/files/{digest}"
        if self._storage.read(key) != data:
            self._storage.write(key, data)
            self._read(digest)
        return digest

    def _read(self, digest: str) -> bytes:
        key = f"{self._prefix}/files/{digest}"
        data = self._storage.read(key)
        if data is None or hashlib.sha256(data).hexdigest() != digest:
            raise DamagedStoreError(
                f"The store's file {key} is missing or damaged. "
                "Restore it from a backup, or roll back to another version."
            )
        return data


class _Files(Mapping[str, bytes]):
    def __init__(self, versions: Versions, digests: Mapping[str, str]) -> None:
        self._versions = versions
        self._digests = digests

    def __getitem__(self, name: str) -> bytes:
        return self._versions._read(self._digests[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._digests)

    def __len__(self) -> int:
        return len(self._digests)
