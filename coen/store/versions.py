"""A model's versions: immutable manifests over shared, checksummed files, and one pointer."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import pairwise

from coen.errors import (
    ConflictError,
    DamagedStoreError,
    InvalidInputError,
    NotFoundError,
    RaceError,
)
from coen.store.blobs import Blobs, stored_digest
from coen.store.records import Action, Draft, Manifest, Pointer, Registration, Stamp, Tag
from coen.store.storage import Storage

_MODEL_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def model_names(storage: Storage) -> list[str]:
    return [name for name in storage.folders("models") if _MODEL_NAME.fullmatch(name)]


def model_prefix(model: str) -> str:
    if not _MODEL_NAME.fullmatch(model):
        raise InvalidInputError(
            f"{model[:80]!r} cannot name a model. Use up to 64 letters, digits, dots, dashes "
            "and underscores, starting with a letter or digit."
        )
    return f"models/{model}"


class Versions:
    """One model's part of the store. Reading takes no lock, and every change takes the model's."""

    def __init__(self, storage: Storage, model: str) -> None:
        self.model = model
        self.storage = storage
        self.prefix = model_prefix(model)
        self._pointer_key = f"{self.prefix}/active.json"
        self.blobs = Blobs(storage, f"{self.prefix}/files")

    def pointer(self) -> Pointer | None:
        data = self.storage.read(self._pointer_key)
        return None if data is None else Pointer.from_bytes(data)

    def active(self) -> Pointer:
        pointer = self.pointer()
        if pointer is None:
            self.check_exists()
            raise NotFoundError(
                f"The model {self.model!r} has no active version. Roll back to one to activate it."
            )
        return pointer

    def active_manifest(self) -> Manifest | None:
        return self.manifest(pointer) if (pointer := self.pointer()) else None

    def check_exists(self) -> None:
        if not self.numbers():
            raise NotFoundError(
                f"The model {self.model!r} has learnt nothing yet. Teach it a task first."
            )

    def tag(self, version: int | None) -> Tag:
        """Returns a kept version's tag, by default the active one."""
        if version is None:
            return self.active()
        if (registration := self._registration(version)).removed:
            raise NotFoundError(f"Version {version} was pruned or purged. Name another version.")
        return registration

    def manifest(self, tag: Tag) -> Manifest:
        return Manifest.from_bytes(self.blobs.read(tag.manifest_sha256))

    def version(self, version: int | None) -> Manifest:
        return self.manifest(self.tag(version))

    def files(self, manifest: Manifest) -> Mapping[str, bytes]:
        return self.blobs.named(manifest.files)

    def numbers(self) -> list[int]:
        """Returns the number of every version, removed ones included."""
        return self._numbered("versions")

    def registrations(self, after: int = 0) -> list[Registration]:
        found = []
        for version in self.numbers():
            with suppress(DamagedStoreError):  # One damaged version must not hide the rest.
                found += [self._registration(version)] if version > after else []
        return found

    def manifests(self) -> list[Manifest]:
        """Returns the manifest of every version that is neither removed nor damaged."""
        found = []
        for registration in self.registrations():
            with suppress(DamagedStoreError):
                found += [] if registration.removed else [self.manifest(registration)]
        return found

    def find_task(self, task: str | int) -> Registration:
        """Finds the version that a task made, by the task's id or by that version's number."""
        if re.fullmatch(r"[0-9]{1,9}", str(task)):
            return self._registration(int(task))
        for registration in reversed(self.registrations()):
            if registration.task == task:
                return registration
        raise NotFoundError(f"No version of the model {self.model!r} was made by a task {task!r}.")

    def moves(self) -> list[Pointer]:
        """Every state of the pointer, oldest first."""
        keys = [f"{self.prefix}/moves/{number}.json" for number in self._numbered("moves")]
        found = {}
        for data in filter(None, map(self.storage.read, [*keys, self._pointer_key])):
            with suppress(DamagedStoreError):
                pointer = Pointer.from_bytes(data)
                found[pointer.generation] = pointer
        return list(found.values())

    def lock(self) -> AbstractContextManager[object]:
        return self.storage.exclusive(f"model-{self.model}")

    def add(
        self, draft: Draft, files: Mapping[str, bytes], base: Pointer | None, actor: str | None
    ) -> Manifest:
        """Saves a version under the next number, without activating it. A task saves only one.

        Files that are already stored must be those of `base`, which keeps them from being swept.
        """
        try:
            # Most of the writing happens before the lock, so that a rollback need not wait for it.
            written = {x: self.blobs.write(files[x]) for x in files if not stored_digest(files, x)}
            digests = {name: stored_digest(files, name) or written[name] for name in files}
            with self.lock():
                for registration in self.registrations(after=base.version if base else 0):
                    if registration.task == draft.task and not registration.removed:
                        return self.manifest(registration)
                present = self.blobs.digests()  # A prune may have swept some away meanwhile.
                for name in (name for name, digest in written.items() if digest not in present):
                    self.blobs.write(files[name])
                return self._register(draft, digests, base, actor)
        except OSError, NotFoundError:
            with suppress(OSError, DamagedStoreError), self.lock():
                self._sweep()  # What was written must not keep the disk full.
            raise

    def activate(self, manifest: Manifest, actor: str | None) -> bool:
        """Makes a new version live, unless the pointer has moved since its learning began."""
        with self.lock():
            seen = self.storage.read(self._pointer_key)
            generation = Pointer.from_bytes(seen).generation if seen else 0
            if generation == manifest.parent_generation:
                self._move(seen, self.tag(manifest.version), "activate", actor)
                return True
        return self.was_activated(manifest.version)

    def was_activated(self, version: int) -> bool:
        return any(m.version == version and m.action == "activate" for m in self.moves())

    def roll_back(
        self, version: int | None, actor: str | None, check: Callable[[Manifest], object]
    ) -> int:
        """Activates `version`, or the active one's parent, if it is whole and passes `check`."""
        self.tag(version)  # A model that does not exist gets no lock file.
        with self.lock():
            version = self._kept_parent() if version is None else version
            tag = self.tag(version)
            check(manifest := self.manifest(tag))
            for digest in manifest.files.values():
                self.blobs.read(digest)
            self._move(self.storage.read(self._pointer_key), tag, "rollback", actor)
            return version

    def remove(self, choose: Callable[[], Collection[int]], actor: str | None) -> list[int]:
        """Deletes the versions that `choose` names once locked, and the files only they used."""
        with self.lock():
            removing, pointer = sorted(set(choose())), self.pointer()
            if pointer and pointer.version in removing:
                raise ConflictError(f"Version {pointer.version} is active. Roll back first.")
            registrations = [self._registration(version) for version in removing]
            registrations = [r for r in registrations if not r.removed]
            self._in_use(besides=removing)  # Raises now, if it would not be able to sweep.
            for old in registrations:
                changes: dict[str, object] = {"removed": Stamp(actor=actor)}
                with suppress(DamagedStoreError):
                    changes["parent"] = self.manifest(old).parent
                key = self._version_key(old.version)
                self.swap(key, self.storage.read(key), old.model_copy(update=changes).to_bytes())
            self._sweep()
        return [registration.version for registration in registrations]

    def delete(self) -> None:
        """Deletes all that the model has. Call it with the lock held."""
        self.storage.delete(self._pointer_key)
        folders = self.storage.folders(self.prefix)
        # While it has versions the model is listed, so a delete that a crash cut can be repeated.
        for folder in sorted(folders, key=lambda folder: folder == "versions"):
            for name in self.storage.files(f"{self.prefix}/{folder}"):
                self.storage.delete(f"{self.prefix}/{folder}/{name}")
        self.erase_history()

    def erase_history(self) -> None:
        """Call it after a removal, for a bucket that keeps what was deleted or overwritten."""
        self.storage.erase_history(self.prefix)

    def _kept_parent(self) -> int:
        if (parent := self.version(None).parent) is None:
            raise ConflictError("The active version has no parent. Name a version to go to.")
        ancestor: int | None = parent
        while ancestor and (registration := self._registration(ancestor)).removed:
            # Earlier releases did not record it, but a version that went live followed its parent.
            moves = (
                a
                for a, b in pairwise(self.moves())
                if (b.version, b.action) == (ancestor, "activate")
            )
            ancestor = registration.parent or next((move.version for move in moves), None)
        if ancestor == parent:
            return parent
        advice = f"The nearest kept ancestor is version {ancestor}: `coen rollback {ancestor}`."
        raise NotFoundError(
            f"Version {parent}, the parent, was pruned or purged. "
            f"{advice if ancestor else 'No ancestor is kept. Name another version.'}"
        )

    def _register(
        self, draft: Draft, digests: dict[str, str], base: Pointer | None, actor: str | None
    ) -> Manifest:
        # A version built on a purged one would bring back what was purged.
        if base and self.tag(base.version).manifest_sha256 != base.manifest_sha256:
            raise NotFoundError("The model was deleted while it was learning. Send the task again.")
        manifest = Manifest(
            **dict(draft),
            version=max(self.numbers(), default=0) + 1,
            parent=base.version if base else None,
            parent_generation=base.generation if base else 0,
            files=digests,
        )
        registration = Registration(
            version=manifest.version,
            manifest_sha256=self.blobs.write(manifest.to_bytes()),
            task=draft.task,
            kind=draft.report.kind,
            saved=Stamp(actor=actor),
        )
        self.swap(self._version_key(manifest.version), None, registration.to_bytes())
        return manifest

    def _move(self, seen: bytes | None, tag: Tag, action: Action, actor: str | None) -> None:
        try:
            last = Pointer.from_bytes(seen) if seen else None
        except DamagedStoreError:
            # A rollback mends a damaged pointer, whose generation came after the last kept move.
            generation = max(self._numbered("moves"), default=0) + 1
        else:
            if last and last.version == tag.version:
                return
            generation = last.generation if last else 0
            if seen:
                self.storage.swap(f"{self.prefix}/moves/{generation}.json", None, seen)
        moved = Pointer(
            version=tag.version,
            manifest_sha256=tag.manifest_sha256,
            generation=generation + 1,
            action=action,
            moved=Stamp(actor=actor),
        )
        self.swap(self._pointer_key, seen, moved.to_bytes())

    def swap(self, key: str, expected: bytes | None, data: bytes) -> None:
        # On object storage a lock can expire under a stalled holder, which this then stops.
        if not self.storage.swap(key, expected, data):
            raise RaceError("Another process changed the model meanwhile. Try again.")

    def _in_use(self, besides: Collection[int] = ()) -> set[str]:
        digests = set()
        for version in set(self.numbers()).difference(besides):
            try:
                if not (registration := self._registration(version)).removed:
                    digests |= {registration.manifest_sha256}
                    digests |= set(self.manifest(registration).files.values())
            except DamagedStoreError:
                raise DamagedStoreError(
                    f"Version {version} is damaged, so the files that it needs are unknown. "
                    "Restore it from a backup, or prune it by its number."
                ) from None
        return digests

    def _sweep(self) -> None:
        for digest in self.blobs.digests() - self._in_use():
            self.blobs.delete(digest)

    def _registration(self, version: int) -> Registration:
        data = self.storage.read(self._version_key(version))
        if data is None:
            raise NotFoundError(
                f"The model {self.model!r} has no version {version}. List its versions to see all."
            )
        return Registration.from_bytes(data)

    def _version_key(self, version: int) -> str:
        return f"{self.prefix}/versions/{version}.json"

    def _numbered(self, folder: str) -> list[int]:
        names = self.storage.files(f"{self.prefix}/{folder}")
        return sorted(int(match[1]) for n in names if (match := re.fullmatch(r"(\d+)\.json", n)))
