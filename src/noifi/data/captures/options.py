"""Capture parsing options. A guard stores them, so `scan` and `watch` parse files as preprocessing did."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, StringConstraints

from noifi.core.errors import NoifiError
from noifi.core.settings import StrictConfig

MacAddress = Annotated[str, StringConstraints(pattern=r"^([0-9a-fA-F]{2}:){5}[0-9a-fA-F]{2}$", to_lower=True)]


class ReadOptions(StrictConfig):
    """Packet and channel selection, table layout, and the behaviour flags derived from `revision`."""

    sender: MacAddress | None = None
    """MAC address of the transmitter to keep. Defaults to the sender of the largest packet group."""
    group: str | None = None
    """Name of the packet group to keep, as printed by `noifi inspect`. Defaults to the largest group."""
    antennas: tuple[int, ...] | None = Field(default=None, min_length=1)
    """Receive antenna slots to keep, numbered as in `Capture.antennas`."""
    merge_antennas: bool = False
    """Whether Intel packets form one group whichever antennas they use, in ascending antenna order."""
    subcarriers: tuple[int, ...] | None = Field(default=None, min_length=1)
    """Subcarriers to keep, numbered as in `Capture.subcarriers`."""
    chip: Literal["4339", "43455c0", "4358", "4366c0"] | None = None
    """Chip model for Nexmon packets whose chip field is unknown."""

    columns: tuple[int | str, ...] | None = Field(default=None, min_length=1)
    """A table's CSI columns: zero-based indices, ranges such as "1:91", or header names with wildcards."""
    form: Literal["amplitude", "iq", "iq_blocks"] | None = None
    """Encoding of `columns`. If unset, amplitudes are assumed unless a heuristic indicates otherwise."""
    time_column: int | str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] = "s"
    streams: PositiveInt = 1
    """Number of streams concatenated in each table row."""
    key: str | None = None
    """Name of the array or sheet to read from a file that contains several."""
    axes: tuple[Literal["packet", "stream", "subcarrier"], ...] | None = None
    """Axis order of an array. `stream` may occur twice, for receive and transmit antennas."""
    label_column: int | str | None = None
    """The table column that contains each row's class label."""

    revision: Literal[1, 2] = 2
    """Stored version of the parsing rules. 1 reproduces noifi 0.1, bugs included, for guards fitted with it.

    Readers use the flags below instead of this number. Each flag is false in revision 1.
    """

    @property
    def detects_varying_invalid_bins(self) -> bool:
        """Whether any subcarrier can be invalid, and a nearly constant one counts as constant.

        If false, only `Packets.suspect_mask` is tested, for exactly constant values and outliers.
        """
        return self.revision >= 2

    @property
    def checks_nexmon_status_bins(self) -> bool:
        """Whether the bins that can contain Nexmon status bytes are tested for invalid values.

        If false, they are ordinary subcarriers, also when the occupied bandwidth is estimated.
        """
        return self.revision >= 2

    @property
    def rejects_nexmon_extra_bytes(self) -> bool:
        """Whether a Nexmon packet with more than 4 extra bytes is dropped. If false, the limit is 63."""
        return self.revision >= 2

    @property
    def merges_esp32_frame_types(self) -> bool:
        """Whether the legacy training fields of all ESP32 frame types may form one packet group.

        If false, each bandwidth and CSI list length forms a separate group.
        """
        return self.revision >= 2

    @property
    def decodes_esp32_c5_c6_fields(self) -> bool:
        """Whether the ESP32-C5 and C6 list lengths are mapped to their subcarriers.

        If false, such a list is parsed as a legacy training field or numbered by position.
        """
        return self.revision >= 2

    @property
    def keeps_esp32_leading_bins(self) -> bool:
        """Whether an ESP32 list that is numbered by position keeps bins 0 and 1."""
        return self.revision >= 2

    @property
    def parses_structured_text(self) -> bool:
        """Whether JSON Lines, list cells and MAC addresses are parsed. If false, all are plain text."""
        return self.revision >= 2

    @property
    def infers_layout(self) -> bool:
        """Whether an array is tested for an ambiguous axis order and for phases. `group` settles both."""
        return self.revision >= 2 and self.group is None

    @property
    def skips_pandas_index(self) -> bool:
        """Whether the first column of a transposed table is skipped if its header is empty."""
        return self.revision >= 2


DEFAULT_READ_OPTIONS = ReadOptions()


class AmbiguousLayoutError(NoifiError):
    """The file layout is ambiguous. `suggested_options` describes the most likely layout, if any."""

    def __init__(self, message: str, suggested_options: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.suggested_options = suggested_options or {}
