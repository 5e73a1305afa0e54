"""Containers as real tools write them. Each packer takes a folder of files, and gives the content."""

import shutil
import struct
import subprocess
import zlib

import pikepdf
import pytest

from tests.scanning.specimens import PROGRAM

MSI = """<Wix xmlns="http://schemas.microsoft.com/wix/2006/wi">
<Product Id="*" Name="a" Language="1033" Version="1.0" Manufacturer="a"
  UpgradeCode="11111111-1111-1111-1111-111111111111">
<Package InstallerVersion="200" Compressed="yes"/><Media Id="1" Cabinet="a.cab" EmbedCab="yes"/>
<Directory Id="TARGETDIR" Name="SourceDir"><Component Id="c" Guid="22222222-2222-2222-2222-222222222222">
{files}</Component></Directory><Feature Id="f" Level="1"><ComponentRef Id="c"/></Feature></Product></Wix>"""
NSIS = 'OutFile ../out\nSetCompressor {method}\nSection\nSetOutPath "$TEMP"\nFile *\nSectionEnd\n'
FAT = "mkfs.fat -C ../fat {kilobytes} && mcopy -i ../fat * ::"
PARTITIONED = (
    "truncate -s 1M ../gap && cat ../gap ../fat ../gap > ../disk "
    "&& printf 'label: {table}\\nstart=2048, size={sectors}\\n' | sfdisk -q ../disk"
)


def shell(command, *tools):
    """The command runs in the folder, and writes ../out."""

    def pack(folder):
        for tool in tools or command.split()[:1]:
            if not shutil.which(tool):
                pytest.skip(f"needs {tool}")
        kilobytes = 2048 + sum(path.stat().st_size for path in folder.iterdir()) // 900
        files = "".join(f'<File Id="{path.name}" Source="{path.name}"/>' for path in folder.iterdir())
        (folder.parent / "a.wxs").write_text(MSI.format(files=files))
        filled = command.replace("{kilobytes}", str(kilobytes)).replace("{sectors}", str(2 * kilobytes))
        subprocess.run(filled, shell=True, cwd=folder, check=True, capture_output=True)
        return (folder.parent / "out").read_bytes()

    return pack


def seven_zip(options):
    return shell(f"7zz a {options} ../out. * && mv ../out* ../done && mv ../done ../out")


def tar_with(compressor):
    return shell(f"tar c * | {compressor} > ../out", "tar", compressor.split()[0])


def disk(table, convert="cp ../disk ../out"):
    partitioned = PARTITIONED.replace("{table}", table)
    return shell(f"{FAT} && {partitioned} && {convert}", "mkfs.fat", "mcopy", "sfdisk", convert.split()[0])


def installer(method):
    return shell(f"printf '{NSIS.format(method=method)}' | makensis -V1 -", "makensis")


def self_extracting(pack):
    return lambda folder: PROGRAM + b";!@Install@!UTF-8!\n;!@InstallEnd@!" + pack(folder)


def rar(folder):
    """No free tool writes RAR, so these are stored members, as in the technical note of RAR 4."""

    def block(kind, flags, body):
        header = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    blocks = [b"Rar!\x1a\7\0", block(0x73, 0, bytes(6))]
    for path in sorted(folder.iterdir()):
        content, name = path.read_bytes(), path.name.encode()
        fields = len(content), len(content), 2, zlib.crc32(content), 0, 20, 0x30, len(name), 0x20
        blocks += [block(0x74, 0x8000, struct.pack("<IIBIIBBHI", *fields) + name), content]
    return b"".join([*blocks, block(0x7B, 0x4000, b"")])


def compound(streams_of):
    """`streams_of` gives the paths and contents of the streams that stand for one numbered file."""

    def pack(folder):
        tree = folder.parent / "streams"
        for number, path in enumerate(sorted(folder.iterdir())):
            for name, content in streams_of(number, path.name, path.read_bytes()):
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                (tree / name).write_bytes(content)
        return shell("cd ../streams && gsf createole ../out *", "gsf")(folder)

    return pack


def outlook_attachment(number, name, content):
    storage = f"__attach_version1.0_#{number:08X}"
    return (f"{storage}/__substg1.0_37010102", content), (
        f"{storage}/__substg1.0_3707001F",
        name.encode("utf-16-le"),
    )


def embedded_package(number, name, content):
    path = b"C:\\" + name.encode() + b"\0"
    package = b"\2\0" + name.encode() + b"\0" + path + struct.pack("<2I", 0x30000, len(path)) + path
    package += struct.pack("<I", len(content)) + content + bytes(2)
    return [(f"ObjectPool/_{number}/\1Ole10Native", struct.pack("<I", len(package)) + package)]


def pdf(on_page=False, **options):
    def pack(folder):
        document = pikepdf.new()
        page = document.add_blank_page()
        page.Annots = []
        for path in sorted(folder.iterdir()):
            attached = pikepdf.AttachedFileSpec(document, path.read_bytes(), filename=path.name)
            if on_page:
                page.Annots.append(pikepdf.Dictionary(Subtype=pikepdf.Name.FileAttachment, FS=attached.obj))
            else:
                document.attachments[path.name] = attached
        document.save(folder.parent / "out", **options)
        return (folder.parent / "out").read_bytes()

    return pack


PACKERS = {
    "zip": seven_zip("-tzip"),
    **{
        f"zip, {method}": seven_zip(f"-tzip -mm={method}")
        for method in ("Deflate64", "BZip2", "LZMA", "PPMd")
    },
    "zip, streamed": shell("bsdtar --format zip -cf - * | cat > ../out"),
    "7z": seven_zip("-t7z"),
    "7z, BCJ2": seven_zip("-t7z -mf=BCJ2"),
    "7z, PPMd": seven_zip("-t7z -m0=PPMd"),
    "7z, self-extracting": self_extracting(seven_zip("-t7z")),
    "RAR": rar,
    "RAR, self-extracting": self_extracting(rar),
    "CAB": shell("gcab -cz ../out *"),
    "WIM": seven_zip("-twim"),
    **{f"tar, {kind}": shell(f"tar c --format={kind} -f ../out *") for kind in ("gnu", "pax", "v7")},
    **{
        f"tar, {tool}": tar_with(tool)
        for tool in ("gzip", "bzip2", "xz", "zstd", "pzstd", "lzma -1", "compress")
    },
    **{f"cpio, {kind}": shell(f"ls | cpio -o -H {kind} > ../out", "cpio") for kind in ("bin", "odc", "newc")},
    "ar": shell("bsdtar --format ar -cf ../out *"),
    "ISO": shell("genisoimage -J -R -o ../out ."),
    "UDF": shell("genisoimage -udf -o ../out ."),
    "FAT": shell(f"{FAT} && mv ../fat ../out", "mkfs.fat", "mcopy"),
    "MBR": disk("dos"),
    "GPT": disk("gpt"),
    "VHD": disk("dos", "qemu-img convert -O vpc ../disk ../out"),
    "VHD, fixed": disk("dos", "qemu-img convert -O vpc -o subformat=fixed ../disk ../out"),
    "VHDX": disk("gpt", "qemu-img convert -O vhdx ../disk ../out"),
    "VMDK": disk("dos", "qemu-img convert -O vmdk ../disk ../out"),
    "VDI": disk("dos", "qemu-img convert -O vdi ../disk ../out"),
    "ext4": shell("mke2fs -q -t ext4 -d . ../out $((4096 + {kilobytes}))k"),
    "CramFS": shell("mkfs.cramfs . ../out"),
    "MSI": shell("wixl -o ../out ../a.wxs"),
    "NSIS": installer("zlib"),
    "NSIS, solid": installer("/SOLID lzma"),
    "Outlook": compound(outlook_attachment),
    "Word": compound(embedded_package),
    "PDF": pdf(object_stream_mode=pikepdf.ObjectStreamMode.generate),
    "PDF, on a page": pdf(on_page=True),
}
ENCRYPTING = {
    "zip": seven_zip("-tzip -pinfected"),
    "zip, AES": seven_zip("-tzip -mem=AES256 -pinfected"),
    "7z": seven_zip("-t7z -pinfected"),
    "7z, with its names": seven_zip("-t7z -mhe -pinfected"),
    "PDF": pdf(encryption=pikepdf.Encryption(user="infected", owner="other")),
}
