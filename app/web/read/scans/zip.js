/** Writes ZIP archives without compression, which PNG files do not need. PKWARE's APPNOTE.TXT defines the records. */

const LOCAL_HEADER_SIGNATURE = 0x04034b50;
const CENTRAL_HEADER_SIGNATURE = 0x02014b50;
const END_RECORD_SIGNATURE = 0x06054b50;
const ZIP_VERSION = 20;
const MAX_ENTRY_COUNT = 0xffff;
const UTF8_NAME_FLAG = 0x800;
const DOS_DATE_1980_01_01 = 0x21;
const CRC32_POLYNOMIAL = 0xedb88320;
const CRC32_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let remainder = byte;
  for (let bit = 0; bit < 8; bit++) remainder = (remainder >>> 1) ^ (remainder & 1 ? CRC32_POLYNOMIAL : 0);
  return remainder;
});

/** @param {Uint8Array} bytes */
const computeCrc32 = (bytes) => ~bytes.reduce((crc, byte) => (crc >>> 8) ^ CRC32_TABLE[(crc ^ byte) & 0xff], -1);
/** @param {number[]} values Each becomes 2 little-endian bytes. */
const packUint16 = (...values) => values.flatMap((value) => [value & 0xff, (value >> 8) & 0xff]);
/** @param {number[]} values Each becomes 4 little-endian bytes. */
const packUint32 = (...values) => values.flatMap((value) => packUint16(value, value >>> 16));

/**
 * Resolve to a ZIP archive of `entries`.
 * @param {{ path: string, blob: Blob }[]} entries
 */
export async function createZipArchive(entries) {
  if (entries.length > MAX_ENTRY_COUNT) throw new Error(`A ZIP file holds at most ${MAX_ENTRY_COUNT} files.`);
  const localRecords = [];
  const centralDirectory = [];
  let offset = 0;
  for (const { path, blob } of entries) {
    const pathBytes = new TextEncoder().encode(path);
    const data = new Uint8Array(await blob.arrayBuffer());
    const commonFields = [
      ...packUint16(ZIP_VERSION, UTF8_NAME_FLAG, 0, 0, DOS_DATE_1980_01_01), // the zeros: compression method, time
      ...packUint32(computeCrc32(data), data.length, data.length), // compressed and uncompressed size
      ...packUint16(pathBytes.length, 0), // the zero: extra field length
    ];
    const localHeader = Uint8Array.of(...packUint32(LOCAL_HEADER_SIGNATURE), ...commonFields, ...pathBytes);
    localRecords.push(localHeader, data);
    centralDirectory.push(
      ...packUint32(CENTRAL_HEADER_SIGNATURE),
      ...packUint16(ZIP_VERSION),
      ...commonFields,
      ...packUint16(0, 0, 0), // comment length, disk number, internal attributes
      ...packUint32(0, offset), // the zero: external attributes
      ...pathBytes,
    );
    offset += localHeader.length + data.length;
  }
  const endRecord = Uint8Array.of(
    ...packUint32(END_RECORD_SIGNATURE),
    ...packUint16(0, 0, entries.length, entries.length), // two disk numbers, entries on this disk and in total
    ...packUint32(centralDirectory.length, offset),
    ...packUint16(0), // comment length
  );
  return new Blob([...localRecords, Uint8Array.from(centralDirectory), endRecord], { type: "application/zip" });
}
