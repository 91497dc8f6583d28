"""Reports what a revision changed, as a summary and a patch for the sender. Blocks.

Every file is either in the patch or named beside it. Files that git ignores, copies of those, and
files whose names suggest a secret are only named, to keep their content out of the mail.
"""

import os
import re
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from mailgate.agents.git import PLAIN_DIFF, Git, GitError
from mailgate.workspace.gitdir import (
    SYMBOLIC,
    Effects,
    RefChange,
    Refs,
    effects_of,
    index_entries,
    reader_of,
    stash_entries,
    with_index,
)
from mailgate.workspace.revisions import Revision, Scope, ignored_among, repository_of
from mailgate.workspace.snapshot import Difference, Entry, Snapshot, is_file

MAX_DIFFED_FILES = 20_000
MAX_DIFFED_BYTES = 12 * 1024 * 1024  # old and new together; the largest files are left out first
MAX_SUMMARY = 100  # files with a line of their own
MAX_NAMED = 12  # files in one line

_SECRET = re.compile(
    r"(.*\.env|\.env\..*|\.envrc|\.netrc|\.npmrc|\.pypirc|id_[a-z0-9]+|.*\.(pem|key|p12|pfx))"
    r"(?<!example)(?<!sample)(?<!template)(?<!\.dist)"
)


@dataclass(frozen=True)
class Changes:
    summary: str = ""  # a line for each file in the patch, then the totals
    patch: bytes = b""  # for `git apply`, from the top of the repository
    others: tuple[str, ...] = ()  # a line for each kind of change that the patch does not show
    listing: str = ""  # every file, if the lines above had to leave some out
    trouble: str = ""  # why some or all of this is missing

    @property
    def text(self) -> str:
        return "\n".join(filter(None, (self.summary, *self.others)))


def changes_of(revision: Revision, added: str = "Added") -> Changes:
    """The report on a finished revision. `added` is the label for a file that is new."""
    return _Report(revision, added).changes()


def work_in(revision: Revision) -> tuple[list[Difference], list[Difference]]:
    """The changed files that git does not ignore: those that a diff shows, and the others."""
    return _Report(revision, "").work()


def private_files(revision: Revision) -> list[str]:
    """The changed files whose content stays out of the mail, as it may be secret."""
    return _Report(revision, "").private_files()


def looks_secret(name: str) -> bool:
    return bool(_SECRET.fullmatch(name.rpartition("/")[2]))


def named(paths: Sequence[str]) -> str:
    """Paths in one line. Many paths are summed up by directory, and cut off if need be."""
    place_of = _outermost if len(paths) > MAX_NAMED else _git_directory
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(place_of(path), []).append(path)
    names = [
        f"{place} ({len(group):,} files)" if len(group) > 1 else group[0]
        for place, group in groups.items()
    ]
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return os.fsencode(", ".join(names[:MAX_NAMED]) + more).decode(errors="replace")


def head_commit(snapshot: Snapshot, scope: Scope, directory: Path) -> str:
    """The commit that was checked out in a git directory."""
    read = reader_of(snapshot)
    head = Refs(read, directory).get("HEAD")
    common = scope.shared if directory == scope.own_git else None
    if head.startswith(SYMBOLIC):
        return Refs(read, common or directory).get(head.removeprefix(SYMBOLIC))
    return head


def checked_out(snapshot: Snapshot, scope: Scope) -> tuple[str, str]:
    """The branch and the commit that the working directory was on. Either may be empty."""
    if scope.own_git is None:
        return "", ""
    head, prefix = Refs(reader_of(snapshot), scope.own_git).get("HEAD"), f"{SYMBOLIC}refs/heads/"
    branch = head.removeprefix(prefix) if head.startswith(prefix) else ""
    return branch, head_commit(snapshot, scope, scope.own_git)


def _git_directory(path: str) -> str:
    """The `.git` directory that holds a path, or else the path itself."""
    return "".join(path.partition(".git/")[:2])


def _outermost(path: str) -> str:
    """The first directory of a relative path, and the last of an absolute one."""
    first, slash, _ = path.rpartition("/") if path.startswith("/") else path.partition("/")
    return first + slash


def name_of(path: Path, top: Path) -> str:
    return str(path.relative_to(top) if path.is_relative_to(top) else path)


def ref_name(change: RefChange, top: Path, own_git: Path | None) -> str:
    """A ref as people call it, with its repository unless that is the working directory's."""
    name = change.name.replace("refs/heads/", "branch ").replace("refs/tags/", "tag ")
    if own_git and own_git.is_relative_to(change.directory):
        return name
    return f"{name} in {name_of(change.directory, top)}"


def short(value: str) -> str:
    """A ref's value for display: a branch's name, or an abbreviated commit id."""
    return value.removeprefix(f"{SYMBOLIC}refs/heads/") if SYMBOLIC in value else value[:10]


class _Report:
    def __init__(self, revision: Revision, added: str) -> None:
        assert revision.after
        self._added = added
        self._scope, self._before, self._after = revision.scope, revision.before, revision.after
        self._effects: Effects = effects_of(revision)
        self._nested: dict[Path, bool] = {}
        self._files = [f for f in self._effects.files if is_file(f.old) or is_file(f.new)]

    def changes(self) -> Changes:
        files = self._files
        summary, patch, trouble = "", b"", ""
        try:
            shown = _within_limits(self._not_ignored([f for f in files if self._has_diff(f)]))
            summary, patch = self._diff(shown) if shown else ("", b"")
        except GitError as error:
            shown, trouble = [], f"There is no patch: {error}"
        in_patch = {each.path for each in shown}
        rest = [each for each in files if each.path not in in_patch]
        others = (*self._file_lines(rest), *self._cache_lines(), *self._git_lines())
        listing = ""
        if len(shown) > MAX_SUMMARY or len(rest) > MAX_NAMED:
            listing = "".join(f"{self._verb(each)}: {self._name(each.path)}\n" for each in files)
        return Changes(summary, patch, others, listing, trouble)

    def _name(self, path: Path) -> str:
        return name_of(path, self._scope.top)

    def _verb(self, difference: Difference) -> str:
        if not is_file(difference.new):
            return "Deleted"
        return "Overwritten" if is_file(difference.old) else self._added

    @cached_property
    def _ignored_content(self) -> set[tuple[str, ...] | None]:
        entries = (self._before.get(self._scope.top / name) for name in self._scope.ignored)
        return {entry.chunks for entry in entries if entry and entry.size and entry.covered}

    def _is_private(self, difference: Difference) -> bool:
        path, old, new = difference
        is_copy = any(entry and entry.chunks in self._ignored_content for entry in (old, new))
        return is_copy or looks_secret(path.name)

    def private_files(self) -> list[str]:
        return [self._name(each.path) for each in self._files if self._is_private(each)]

    def work(self) -> tuple[list[Difference], list[Difference]]:
        directory = self._scope.directory
        files = self._not_ignored(
            [
                each
                for each in self._files
                if each.path.is_relative_to(directory)
                if ".git" not in each.path.relative_to(directory).parts
                if not (self._is_nested(each.path.parent) or _is_same_to_git(each.old, each.new))
            ]
        )
        others = [each for each in files if not self._has_diff(each)] + self._effects.doubtful
        return list(filter(self._has_diff, files)), others

    def _has_diff(self, difference: Difference) -> bool:
        path, old, new = difference
        return (
            path.is_relative_to(self._scope.directory)
            and ".git" not in path.relative_to(self._scope.directory).parts
            and not self._is_nested(path.parent)
            and not self._is_private(difference)
            and all(entry.covered for entry in (old, new) if entry)
            and not _is_same_to_git(old, new)
        )

    def _is_nested(self, directory: Path) -> bool:
        """Whether a directory belongs to a submodule or another repository within ours."""
        if directory == self._scope.directory:
            return False
        if directory not in self._nested:
            here = any(each.get(directory / ".git") for each in (self._before, self._after))
            self._nested[directory] = here or self._is_nested(directory.parent)
        return self._nested[directory]

    def _not_ignored(self, files: list[Difference]) -> list[Difference]:
        """The files that git does not ignore. Old files are judged by the rules at the start."""
        scope, ignored = self._scope, set(self._scope.ignored)

        def was_ignored(name: str) -> bool:
            return name in ignored or any(f"{each}/" in ignored for each in PurePath(name).parents)

        files = [each for each in files if not was_ignored(self._name(each.path))]
        if added := [self._name(each.path) for each in files if each.old is None]:
            git = repository_of(scope.directory)
            git = git if git and git.top == scope.top else None
            ignored = set(ignored_among(git, scope.top, added))
            files = [each for each in files if self._name(each.path) not in ignored]
        return files

    def _diff(self, files: list[Difference]) -> tuple[str, bytes]:
        """The diffstat and the patch, made in an empty repository that no agent has configured."""
        stream = [
            *_commit("before", self._before, {self._name(each.path): each.old for each in files}),
            *_commit("after", self._after, {self._name(each.path): each.new for each in files}),
        ]
        with tempfile.TemporaryDirectory() as scratch:
            git = Git.temporary(Path(scratch), Path(scratch))
            git.run("fast-import", "--quiet", stdin=b"".join(stream))
            compare = ("diff-tree", "-r", "-M", *PLAIN_DIFF)
            summary = git.text(*compare, f"--stat=72,60,{MAX_SUMMARY}", "before", "after")
            patch = git.run(*compare, "--patch", "--binary", "before", "after")
        return summary.replace("\n ", "\n"), patch

    def _file_lines(self, files: list[Difference]) -> Iterator[str]:
        groups: dict[str, list[str]] = {}
        for each in files:
            lost = "" if each.old is None or each.old.covered else ", and not covered by /undo"
            groups.setdefault(self._verb(each) + lost, []).append(self._name(each.path))
        for verb in sorted(groups, key=lambda verb: verb == self._added):
            yield f"{verb}: {named(groups[verb])}"
        if doubtful := [self._name(each.path) for each in self._effects.doubtful]:
            yield f"Changed while the gateway was down, so left to /undo force: {named(doubtful)}"

    def _cache_lines(self) -> Iterator[str]:
        """Deleted caches, and new ones that git would commit with whatever they hold."""
        inside = (f for f in self._effects.files if f.path.is_relative_to(self._scope.directory))
        caches = [f for f in inside if any(entry and entry.is_cache for entry in (f.old, f.new))]
        groups = {"Deleted": [each for each in caches if each.new is None], "Added": []}
        with suppress(GitError):
            groups["Added"] = self._not_ignored([each for each in caches if each.old is None])
        for verb, group in groups.items():
            if names := named([f"{self._name(each.path)}/" for each in group]):
                yield f"{verb} caches, which /undo leaves alone: {names}"

    def _git_lines(self) -> Iterator[str]:
        effects, scope = self._effects, self._scope
        for change in effects.refs[:MAX_NAMED]:
            name = ref_name(change, scope.top, scope.own_git)
            if not change.new:
                yield f"Deleted {name}, which was at {short(change.old)}"
            elif not change.old:
                yield f"Created {name} at {short(change.new)}"
            else:
                yield f"Moved {name} from {short(change.old)} to {short(change.new)}"
        if rest := effects.refs[MAX_NAMED:]:
            yield f"Changed {len(rest):,} more refs: {named([change.name for change in rest])}"
        for _, old, new in effects.stashes:
            before = stash_entries(self._before.read(old))
            after = stash_entries(self._after.read(new))
            for verb, one, other in (("Dropped from", before, after), ("Pushed to", after, before)):
                lines = (line for key, line in one.items() if key not in other)
                if titles := [os.fsdecode(line).partition("\t")[2].strip() for line in lines]:
                    yield f"{verb} the stash: {named(titles)}"
        if count := len(effects.lost_objects):
            place = self._name(Path(os.path.commonpath([f.path for f in effects.lost_objects])))
            yield f"Deleted or repacked git history: {count:,} files in {place}"
        if effects.lost_logs:
            yield f"Cut reflogs: {named([self._name(each.path) for each in effects.lost_logs])}"
        for index in effects.indexes:
            with suppress(GitError):
                if names := self._unstaged(index):
                    yield f"Replaced what was staged of: {named(names)}"

    def _unstaged(self, index: Difference) -> list[str]:
        """The files whose staged version is gone, and did not go into a commit. Raises GitError."""
        directory = index.path.parent
        content = self._before.read(index.old)
        old, new = (
            head_commit(each, self._scope, directory) for each in (self._before, self._after)
        )
        if not (old and new):
            return []
        with with_index(directory, content) as (git, _):
            compare = ("diff-index", "--cached", "-z", "--name-only", "--end-of-options")
            staged = set(git.names(*compare, old)) & set(git.names(*compare, new))
        if not staged:
            return []
        before = index_entries(directory, content)
        after = index_entries(directory, self._after.read(index.new))
        return sorted(name for name in staged if before.get(name) != after.get(name))


def _within_limits(files: list[Difference]) -> list[Difference]:
    def size(difference: Difference) -> int:
        return sum(entry.size for entry in (difference.old, difference.new) if entry)

    kept, total = [], 0
    for each in sorted(files, key=size)[:MAX_DIFFED_FILES]:
        if (total := total + size(each)) > MAX_DIFFED_BYTES:
            break
        kept.append(each)
    return kept


def _is_same_to_git(old: Entry | None, new: Entry | None) -> bool:
    return bool(
        old and new and old.covered and (old.chunks, _mode(old)) == (new.chunks, _mode(new))
    )


def _mode(entry: Entry) -> bytes:
    if stat.S_ISLNK(entry.mode):
        return b"120000"
    return b"100755" if entry.mode & stat.S_IXUSR else b"100644"


def _commit(branch: str, snapshot: Snapshot, files: dict[str, Entry | None]) -> Iterator[bytes]:
    """A commit that holds just these files, in the format of git-fast-import(1)."""
    yield f"commit refs/heads/{branch}\ncommitter mailgate <> 0 +0000\ndata 0\n".encode()
    for name, entry in files.items():
        if entry and not entry.is_directory:
            quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
            data = snapshot.read(entry)
            yield b'M %s inline "%s"\ndata %d\n%s\n' % (_mode(entry), quoted, len(data), data)
