"""An ISO whose 512 bytes are an installer: by BIOS it boots in a moment."""

import pycdlib

from tests.lab.base import sh

FROM_CD, FROM_DISK = (170, 0, 0), (0, 170, 0)  # the colours of the screen
_PROGRAM = """
    .code16
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %es
    mov $from_disk, %si
    mov $2, %bl             # green
    cmp $0x80, %dl
    je show
    mov $0x0301, %ax        # write this sector to the first disk
    mov $1, %cx
    mov $0x80, %dx
    mov $0x7c00, %bx
    int $0x13
    mov $installed, %si
    mov $4, %bl             # red
show:
    mov $0x13, %ax          # 320 by 200 pixels
    int $0x10
    push $0xa000
    pop %es
    xor %di, %di
    mov %bl, %al
    mov $64000, %cx
    rep stosb
    mov $0x3f8, %dx         # the serial port
1:  lodsb
    test %al, %al
    jz 2f
    out %al, %dx
    jmp 1b
2:  cli
    hlt
    jmp 2b
installed: .asciz "installed from the CD\\n"
from_disk: .asciz "booted from the disk\\n"
    .org 510
    .word 0xaa55
"""


def bios_installer(folder):
    sh("as", "--32", "-o", folder / "boot.o", input=_PROGRAM)
    flat = "-melf_i386", "-Ttext=0x7c00", "-e0x7c00", "--oformat=binary"
    sh("ld", *flat, "-o", folder / "boot", folder / "boot.o")
    return bootable_iso(folder / "boot", folder / "installer.iso", boot_load_size=1)


def bootable_iso(boot_image, path, **how):
    iso = pycdlib.PyCdlib()
    iso.new()
    iso.add_file(str(boot_image), "/BOOT.;1")
    iso.add_eltorito("/BOOT.;1", **how)
    iso.write(str(path))
    return path
