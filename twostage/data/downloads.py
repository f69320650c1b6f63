"""The public datasets: where their publishers keep them, and getting them from there."""

import shutil
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from twostage._runtime.files import locked, move, way_out
from twostage._runtime.messages import log, progress, shows_progress
from twostage._runtime.shell import quoted
from twostage.errors import ArgumentError, TwostageError
from twostage.version import VERSION

RETRIES = 3
_HEADERS = {"User-Agent": f"twostage/{VERSION}"}
"""Harvard Dataverse has refused the User-Agent that requests sends by default."""


class Remote(NamedTuple):
    """A file to download, with its checksum where the publisher gives one."""

    name: str
    address: str
    checksum: str | None = None


class Part(NamedTuple):
    """The files behind one cache."""

    cache: str
    archives: tuple[Remote, ...]
    labels: Remote
    metadata: Remote | None = None


@dataclass(frozen=True, kw_only=True)
class Source:
    """A public dataset."""

    title: str
    page: str
    licence: str
    credit: str
    parts: tuple[Part, ...]


def _isic(year: int, name: str) -> Remote:
    return Remote(name, f"https://isic-archive.s3.amazonaws.com/challenges/{year}/{name}")


def _dataverse(name: str, file: str, md5: str) -> Remote:
    return Remote(name, f"https://dataverse.harvard.edu/api/access/datafile/{file}", f"md5:{md5}")


_HAM_CREDIT = (
    "HAM10000, © ViDIR Group, Department of Dermatology, Medical University of Vienna "
    "(Tschandl et al. 2018, doi:10.1038/sdata.2018.161)."
)
_NON_COMMERCIAL = "CC BY-NC 4.0 (credit required, no commercial use)"

SOURCES = {
    "isic2016": Source(
        title="ISIC 2016, task 3",
        page="https://challenge.isic-archive.com/data/#2016",
        licence="CC0",
        credit="The International Skin Imaging Collaboration (Gutman et al. 2016, arXiv:1605.01397).",
        parts=tuple(
            Part(
                cache=f"isic2016-{short}",
                archives=(_isic(2016, f"ISBI2016_ISIC_Part3_{part}_Data.zip"),),
                labels=_isic(2016, f"ISBI2016_ISIC_Part3_{part}_GroundTruth.csv"),
            )
            for short, part in (("train", "Training"), ("test", "Test"))
        ),
    ),
    "isic2019": Source(
        title="ISIC 2019",
        page="https://challenge.isic-archive.com/data/#2019",
        licence=_NON_COMMERCIAL,
        credit=f"BCN_20000, © Department of Dermatology, Hospital Clínic de Barcelona. {_HAM_CREDIT} MSK, © Anonymous.",
        parts=tuple(
            Part(
                cache=f"isic2019-{short}",
                archives=(_isic(2019, f"ISIC_2019_{part}_Input.zip"),),
                labels=_isic(2019, f"ISIC_2019_{part}_GroundTruth.csv"),
                metadata=_isic(2019, f"ISIC_2019_{part}_Metadata.csv"),
            )
            for short, part in (("train", "Training"), ("test", "Test"))
        ),
    ),
    "ham10000": Source(
        title="HAM10000",
        page="https://doi.org/10.7910/DVN/DBW86T",
        licence=_NON_COMMERCIAL,
        credit=_HAM_CREDIT,
        parts=(
            Part(
                cache="ham10000",
                archives=(
                    _dataverse("HAM10000_images_part_1.zip", "3172585", "4639bfa73ab251610530a97c898e6e46"),
                    _dataverse("HAM10000_images_part_2.zip", "3172584", "da43d6cc50f6613013be07e8986b384b"),
                ),
                labels=_dataverse(
                    "HAM10000_metadata.csv", "4338392?format=original", "8f85fb1aa29d80a2797247e434deb79d"
                ),
            ),
        ),
    ),
}


def download(name: str, folder: Path) -> list[str]:
    """Download and unpack a dataset into the folder, keeping what is there. Return the commands that embed it."""
    if name not in SOURCES:
        raise ArgumentError(f'there is no dataset "{name}". Choose one of {", ".join(SOURCES)}.', "name")
    source = SOURCES[name]
    log.info(f"{source.title}: {source.page}\nLicence: {source.licence}\nCredit: {source.credit}")
    commands = []
    with locked(folder / name):
        for part in source.parts:
            options = []
            for option, table in (("--labels", part.labels), ("--metadata", part.metadata)):
                if table:
                    options += [option, str(_retrieve(table, folder, source.page))]
            images = [folder / Path(archive.name).stem for archive in part.archives]
            for archive, target in zip(part.archives, images, strict=True):
                if not target.exists():
                    _unpack(_retrieve(archive, folder, source.page), target)
            commands.append(quoted("twostage", "embed", *map(str, images), *options, "-o", f"cache/{part.cache}.h5"))
    log.info(f"Done. The .zip files in {folder} are no longer needed.")
    return commands


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    """Yield an empty hidden folder beside the target, clearing what a killed run left there."""
    staging = target.with_name(f".{target.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _retrieve(remote: Remote, folder: Path, page: str) -> Path:
    import pooch

    def transfer(address: str, draft: str, _: object) -> None:
        log.info(f"Downloading {address}")
        pooch.HTTPDownloader(progressbar=shows_progress(), chunk_size=2**18, headers=_HEADERS)(address, draft, None)
        with Path(draft).open("rb") as file:
            whole = zipfile.is_zipfile(file) if target.suffix == ".zip" else file.read(99).lstrip()[:1] not in b"<"
        if not whole:
            raise ValueError("the server sent something else, or only a part")  # pooch tries again on this.

    target = folder / remote.name
    if target.exists():
        return target
    try:
        with _staging(target) as staging:
            store = pooch.Pooch(staging, "", {remote.name: remote.checksum}, {remote.name: remote.address}, RETRIES)
            move(Path(store.fetch(remote.name, downloader=transfer)), target)
    except (OSError, ValueError) as error:
        raise TwostageError(
            f"cannot download {remote.address}: {str(error).rstrip('.')}. Finished files are kept, so run the command "
            f"again, or get the file from {page} and save it as {target}."
        ) from error
    return target


def _unpack(path: Path, target: Path) -> None:
    """Unpack an archive, checking each member's CRC. The target appears only once it is whole."""
    try:
        with zipfile.ZipFile(path) as archive, _staging(target) as staging:
            members = archive.infolist()
            for member in members:
                # Read as a Windows path, both kinds of slash and a drive letter count.
                if (place := PureWindowsPath(member.filename)).anchor or ".." in place.parts:
                    raise zipfile.BadZipFile(f"{member.filename} would land outside {target}")
            if (size := sum(member.file_size for member in members)) > shutil.disk_usage(staging).free:
                raise OSError(f"it needs {size / 1e9:.1f} GB")
            with progress(f"Unpacking {path.name}", len(members), "file") as bar:
                for member in members:
                    archive.extract(member, staging)
                    bar.update()
            inner = staging / target.name
            move(inner if list(staging.iterdir()) == [inner] else staging, target)
    except OSError as error:
        raise TwostageError(f"cannot unpack {path}: {error}. {way_out(error)}") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise TwostageError(f"cannot unpack {path}: {error}. Delete it and run the command again.") from error
