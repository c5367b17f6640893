"""Speaks to a tiny guest's TPM."""

# TPM 2.0 commands under the owner's empty password: define an index of 8 bytes, write, read.
_PASSWORD = "00000009 40000009 0000 00 0000"
DEFINE = f"8002 0000002d 0000012a 40000001 {_PASSWORD} 0000 000e 01500001 000b 00020002 0000 0008"
WRITE = f"8002 0000002b 00000137 40000001 01500001 {_PASSWORD} 0008 {b'a secret'.hex()} 0000"
READ = f"8002 00000023 0000014e 40000001 01500001 {_PASSWORD} 0008 0000"


def ask_tpm(guest, command):
    sent = f"echo {command} | xxd -r -p | dd bs=1k iflag=fullblock >&3 2>/dev/null"
    return guest.run(f"({sent}; dd bs=1k count=1 <&3 2>/dev/null | xxd -p -c99) 3<>/dev/tpm0")
