"""Builders of small captures in every supported format, written from the formats' specifications."""

import io
import json
import struct

import numpy as np

SENDER = "02:00:00:00:00:01"
OTHER_SENDER_ADDRESS = "02:00:00:00:00:02"
PACKET_INTERVAL_US = 10_000


def make_random_csi(*shape, seed=0, component_limit=40):
    """Return complex integers whose parts have magnitudes in [`component_limit // 2`, `component_limit`)."""
    rng = np.random.default_rng(seed)
    components = rng.integers(component_limit // 2, component_limit, (2, *shape)) * rng.choice(
        [-1, 1], (2, *shape)
    )
    return components[0] + 1j * components[1]


def compute_expected_amplitude(csi):
    """Return the (packet, stream, subcarrier) amplitudes of `csi`, with axes (packet, ..., subcarrier)."""
    return np.abs(csi).reshape(len(csi), -1, csi.shape[-1]).astype(np.float32)


def _encode_mac_address(address):
    return bytes.fromhex(address.replace(":", ""))


def _make_mac_header(sender):
    return bytes(10) + _encode_mac_address(sender) + bytes(14)


def _pack_bits(fields, byte_count):
    """Pack the (value, bit width) pairs in `fields` into `byte_count` bytes, least significant bit first."""
    packed = 0
    bit_offset = 0
    for value, bit_width in fields:
        packed |= (int(value) & ((1 << bit_width) - 1)) << bit_offset
        bit_offset += bit_width
    return packed.to_bytes(byte_count, "little")


def _encode_intel_values(csi):
    fields = []
    for tone_values in csi.reshape(-1, 30).T:
        fields.append((0, 3))
        for value in tone_values:
            fields += [(value.real, 8), (value.imag, 8)]
    return _pack_bits(fields, 2 * csi.size + 12)


def _encode_atheros_values(values):
    fields = [(component, 10) for value in values for component in (value.imag, value.real)]
    return _pack_bits(fields, len(values) * 20 // 8)


def _encode_int16_pairs(csi):
    return np.stack([csi.real, csi.imag], axis=-1).astype("<i2").tobytes()


def _encode_antenna_selection(antennas):
    return sum(antenna << 2 * chain for chain, antenna in enumerate(antennas))


def _join_records(make_record, csi, **options):
    """Concatenate one record per packet of `csi`, with timestamps `PACKET_INTERVAL_US` apart."""
    return b"".join(
        make_record(packet, index * PACKET_INTERVAL_US, **options) for index, packet in enumerate(csi)
    )


def make_intel_record(csi, microseconds=0, antennas=(0, 1, 2), sender=None):
    """Encode `csi`, with shape (chain, transmit stream, 30). `antennas` holds each chain's antenna index."""
    payload = _encode_intel_values(csi)
    antenna_selection = _encode_antenna_selection(antennas)
    header = struct.pack("<I4xBB5xBHH", microseconds, *csi.shape[:2], antenna_selection, len(payload), 0)
    records = [b"\xc1" + _make_mac_header(sender)] if sender else []
    records.append(b"\xbb" + header + payload)
    return b"".join(len(record).to_bytes(2) + record for record in records)


def make_intel_log(csi, **options):
    return _join_records(make_intel_record, csi, **options)


def make_atheros_record(csi, microseconds=0, byte_order="<", sender=SENDER):
    """Encode `csi`, with axes (receive antenna, transmit stream, subcarrier), or None for no CSI."""
    payload = b"" if csi is None else _encode_atheros_values(csi.transpose(2, 0, 1).ravel())
    rx_count, tx_count, tone_count = (0, 0, 0) if csi is None else csi.shape
    frame = _make_mac_header(sender)
    fields = microseconds, len(payload), 2437, tone_count, rx_count, tx_count, len(frame)
    body = struct.pack(f"{byte_order}QHH4xBBB4xH", *fields) + payload + frame
    return struct.pack(f"{byte_order}H", len(body)) + body


def make_atheros_log(csi, **options):
    return _join_records(make_atheros_record, csi, **options)


def make_pcap_header(byte_order="<", link_type=1):
    return struct.pack(f"{byte_order}IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, link_type)


def make_pcap_record(packet, microseconds=0, byte_order="<"):
    return struct.pack(f"{byte_order}IIII", *divmod(microseconds, 10**6), len(packet), len(packet)) + packet


def make_nexmon_record(
    csi,
    microseconds=0,
    *,
    sender=SENDER,
    sequence=0,
    core=0,
    stream=0,
    chip=0x65,
    byte_order="<",
    link_header_size=14,
    trailer=b"",
):
    """Encode `csi`, in FFT order: complex values for the int16 chips, or else packed float words."""
    payload = (_encode_int16_pairs(csi) if np.iscomplexobj(csi) else csi.astype("<u4").tobytes()) + trailer
    header = b"\x11" * 4 + _encode_mac_address(sender)
    header += struct.pack("<HHHH", sequence, core | stream << 3, 0, chip)
    datagram = struct.pack(">HHHH", 5500, 5500, 26 + len(payload), 0) + header + payload
    link_header = (b"\xff" * 6 + b"NEXMON\x08\x00").ljust(link_header_size, b"\0")
    return make_pcap_record(link_header + b"\x45" + bytes(19) + datagram, microseconds, byte_order)


def make_nexmon_pcap(csi, byte_order="<", link_type=1, **options):
    records = _join_records(make_nexmon_record, csi, byte_order=byte_order, **options)
    return make_pcap_header(byte_order, link_type) + records


def make_pcapng_block(block_type, body):
    body += bytes(-len(body) % 4)
    return struct.pack("<II", block_type, len(body) + 12) + body + struct.pack("<I", len(body) + 12)


def convert_to_pcapng(pcap, simple_blocks=False):
    """Convert a little-endian `pcap` to pcapng with nanosecond timestamps, as Wireshark writes them.

    If `simple_blocks` is true, the packets are Simple Packet Blocks, which have no timestamps.
    """
    blocks = [
        make_pcapng_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1)),
        make_pcapng_block(1, struct.pack("<2s2xIHHB7x", pcap[20:22], 65535, 9, 1, 9)),
    ]
    offset = 24
    while offset < len(pcap):
        seconds, microseconds, size = struct.unpack_from("<III", pcap, offset)
        timestamp = divmod(seconds * 10**9 + microseconds * 1000, 2**32)
        packet = pcap[offset + 16 : offset + 16 + size]
        if simple_blocks:
            blocks.append(make_pcapng_block(3, struct.pack("<I", size) + packet))
        else:
            blocks.append(make_pcapng_block(6, struct.pack("<5I", 0, *timestamp, size, size) + packet))
        offset += 16 + size
    return b"".join(blocks)


def _make_ax_header(csi, microseconds, sender=SENDER, is_he=False):
    rate_flags = 0x400 if is_he else 0x200
    fields = 4 * csi.size, *csi.shape, _encode_mac_address(sender), microseconds, rate_flags
    return struct.pack("<I42xBB4xI12x6s14xII176x", *fields)


def _make_feitcsi_record(csi, microseconds, **options):
    return _make_ax_header(csi, microseconds, **options) + _encode_int16_pairs(csi)


def make_feitcsi_log(csi, **options):
    return _join_records(_make_feitcsi_record, csi, **options)


def make_picoscenes_frame(
    csi, microseconds=0, device=0x9300, antennas=(0, 1, 2), version=2, frame_version=1, is_he=False
):
    """Encode `csi`, with axes (receive antenna, transmit stream, subcarrier), in CSI segment `version`."""
    rx_count, tx_count, tone_count = csi.shape
    is_ax = device in (0x2000, 0x2100)
    if is_ax:
        payload = _encode_int16_pairs(csi)
    elif device == 0x5300:
        payload = _encode_intel_values(csi)
    else:
        payload = _encode_atheros_values(csi.T.ravel())
    # Versions 2 to 5 add an offset, a count, the firmware and a second carrier. 6 and 7 keep that header.
    header = struct.pack("<HH", version, device)
    header += bytes(1 if version >= 4 else 0)
    header += struct.pack("<bH20x", 3 if is_he else 1, 20)
    header += bytes(9 if version >= 5 else 0)
    header += struct.pack("<HBBB", tone_count, tx_count, rx_count, 0)
    header += b"\1\0" if version >= 3 else b""
    header += bytes([_encode_antenna_selection(antennas)])
    header += bytes(2 if version >= 2 else 0)
    header += struct.pack("<I", len(payload))
    segments = {b"RxSBasic": struct.pack("<HHQ16x", 1, device, 0 if is_ax else microseconds)}
    if is_ax:
        segments[b"MVMExtra"] = struct.pack("<HH", 1, 272) + _make_ax_header(csi, microseconds)
    segments[b"CSI"] = header + payload
    segments[b"LegacyCSI"] = bytes(20)
    body = struct.pack("<IHB", 0x20150315, frame_version, len(segments))
    if frame_version == 2:
        body += b"\1\0"
    for name, content in segments.items():
        if version >= 4:
            name += b"\0"
        body += struct.pack("<IB", 1 + len(name) + len(content), len(name)) + name + content
    if frame_version == 2:
        body += struct.pack("<I", 30)
    body += _make_mac_header(SENDER)
    return struct.pack("<I", len(body)) + body


def make_picoscenes_log(csi, **options):
    return _join_records(make_picoscenes_frame, csi, **options)


def make_esp32_csi(packet_count, seed=0):
    """Return (packet, 64) CSI in FFT order, with a null guard band and invalid values in bins 0 and 1."""
    csi = make_random_csi(packet_count, 64, seed=seed, component_limit=16)
    csi[:, 27:38] = 0
    csi[:, :2] = 120 - 100j
    return csi


def make_esp32_line(csi, microseconds=0, style="tool", sender=SENDER, is_40_mhz=False):
    numbers = [str(int(component)) for value in csi for component in (value.imag, value.real)]
    rx_metadata = f"-60,11,1,0,{is_40_mhz:d},1,1,0,0,0,0,-93,0,6,0,{microseconds},0,101,0"
    quoted_list = f'{len(numbers)},0,"[{",".join(numbers)}]"'
    return {
        "tool": f"CSI_DATA,STA,{sender.upper()},{rx_metadata},0,1.5,384,[{' '.join(numbers)} ]\n",
        "esp-csi": f"CSI_DATA,7,{sender},{rx_metadata},{quoted_list}\n",
        "c6": f"CSI_DATA,7,{sender},-60,11,-93,2,30,6,{microseconds},47,0,{quoted_list}\n",
        "radar": f"CSI_DATA,7,100,0,none,{sender},{rx_metadata},30,2,{quoted_list}\n",
        "radar without gains": f"CSI_DATA,7,100,0,none,{sender},{rx_metadata},{quoted_list}\n",
    }[style].encode()


def make_esp32_log(csi, **options):
    return _join_records(make_esp32_line, csi, **options)


def save_to_bytes(save, *args, **kwargs):
    """Return the bytes that `save(file, *args, **kwargs)` writes, for example with `np.save`."""
    buffer = io.BytesIO()
    save(buffer, *args, **kwargs)
    return buffer.getvalue()


def make_hdf5_file(matlab=False, **arrays):
    """Return an HDF5 file of `arrays`, in MATLAB's version 7.3 layout if `matlab` is true.

    A list is stored as a cell array of structs with the field `csi`.
    """
    import h5py

    def convert_array(array):
        if not matlab:
            return array
        if not np.iscomplexobj(array):
            return array.T
        return np.ascontiguousarray(array.T).view([("real", float), ("imag", float)])

    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=512 if matlab else 0) as file:
        for name, array in arrays.items():
            if isinstance(array, list):
                for index, packet in enumerate(array):
                    file[f"#refs#/{index}/csi"] = convert_array(packet)
                references = [file[f"#refs#/{index}"].ref for index in range(len(array))]
                file[name] = np.array([references], h5py.ref_dtype)
            else:
                file.create_dataset(name, data=convert_array(array), compression="gzip")
    signature = b"MATLAB 7.3 MAT-file" if matlab else b""
    return signature + buffer.getvalue()[len(signature) :]


def make_matlab_cell_file(packets, **options):
    from scipy.io import savemat

    cells = np.empty((len(packets), 1), object)
    cells[:, 0] = [{"Nrx": 3, "perm": [1, 2, 3], "csi": packet} for packet in packets]
    return save_to_bytes(savemat, {"csi_trace": cells}, **options)


def make_workbook(**sheets):
    import openpyxl

    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return save_to_bytes(book.save)


def make_parquet_file(columns):
    import pyarrow.parquet

    return save_to_bytes(lambda file: pyarrow.parquet.write_table(pyarrow.table(columns), file))


def make_json_lines(rows):
    lines = (
        json.dumps({"type": "CSI_DATA", "ts": 10 * index, "csi": list(row)}) for index, row in enumerate(rows)
    )
    return "\n".join(lines).encode()


def make_radio_captures(packet_count):
    """Return a valid capture of `packet_count` packets in each radio format, by name."""
    return {
        "intel": make_intel_log(make_random_csi(packet_count, 3, 1, 30), sender=SENDER),
        "atheros": make_atheros_log(make_random_csi(packet_count, 2, 1, 56)),
        "nexmon": make_nexmon_pcap(make_random_csi(packet_count, 64)),
        "picoscenes": make_picoscenes_log(make_random_csi(packet_count, 2, 1, 56)),
        "picoscenes ax200": make_picoscenes_log(
            make_random_csi(packet_count, 2, 1, 56), device=0x2000, version=6, frame_version=2
        ),
        "feitcsi": make_feitcsi_log(make_random_csi(packet_count, 2, 2, 56)),
        "pcapng": convert_to_pcapng(make_nexmon_pcap(make_random_csi(packet_count, 64))),
        "esp32": make_esp32_log(make_esp32_csi(packet_count)),
    }
