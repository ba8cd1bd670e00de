// A ZIP archive with no compression, since pictures have their own. It is made of the files' blobs, and copies none.

const VERSION = 20;
const UTF8_NAMES = 0x800;
const STORED = 0;

const CRC_TABLE = Uint32Array.from({ length: 256 }, (_, byte) => {
  let value = byte;
  for (let bit = 0; bit < 8; bit++) value = value & 1 ? 0xedb88320 ^ (value >>> 1) : value >>> 1;
  return value;
});

function crc32(bytes) {
  let crc = ~0;
  for (let at = 0; at < bytes.length; at++) crc = CRC_TABLE[(crc ^ bytes[at]) & 0xff] ^ (crc >>> 8);
  return ~crc;
}

const u16 = (...values) => values.flatMap((value) => [value & 0xff, (value >>> 8) & 0xff]);
const u32 = (...values) => values.flatMap((value) => u16(value, value >>> 16));

const dosTime = (date) => (date.getHours() << 11) | (date.getMinutes() << 5) | (date.getSeconds() >> 1);
const dosDate = (date) => ((date.getFullYear() - 1980) << 9) | ((date.getMonth() + 1) << 5) | date.getDate();

/**
 * @param {File[]} files fewer than 65,535, and under 4 GB together
 * @returns {Promise<Blob>}
 */
export async function zip(files) {
  const [entries, directory] = [[], []];
  let offset = 0;
  for (const file of files) {
    const name = new TextEncoder().encode(file.name);
    const date = new Date(file.lastModified);
    const facts = [
      ...u16(VERSION, UTF8_NAMES, STORED, dosTime(date), dosDate(date)),
      ...u32(crc32(new Uint8Array(await file.arrayBuffer())), file.size, file.size),
      ...u16(name.length, 0),
    ];
    const header = Uint8Array.from([...u32(0x04034b50), ...facts, ...name]);
    entries.push(header, file);
    const record = [...u32(0x02014b50), ...u16(VERSION), ...facts, ...u16(0, 0, 0), ...u32(0, offset), ...name];
    directory.push(Uint8Array.from(record));
    offset += header.length + file.size;
  }
  const listing = new Blob(directory);
  const end = [...u32(0x06054b50), ...u16(0, 0, files.length, files.length), ...u32(listing.size, offset), ...u16(0)];
  return new Blob([...entries, listing, Uint8Array.from(end)], { type: "application/zip" });
}
