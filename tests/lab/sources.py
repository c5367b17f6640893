"""Descriptions of VMs, as other hypervisors write them."""

UUID = "0a1b2c3d-1111-4222-8333-444455556666"
PROXMOX = """\
#the shop%3A do not delete
agent: 1,fstrim_cloned_disks=1
boot: order=ide2;scsi0;net0
cores: 1
cpu: x86-64-v2-AES
ide0: local-lvm:vm-100-cloudinit,media=cdrom
ide2: none,media=cdrom
memory: 128
name: shop
net0: virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1
net1: virtio=BC:24:11:00:00:02,bridge=vmbr1
ostype: l26
parent: before-upgrade
scsi0: local:100/vm-100-disk-0.qcow2,iothread=1,size=8M
scsihw: virtio-scsi-single
smbios1: uuid=0a1b2c3d-1111-4222-8333-000000000100
sockets: 1
usb0: host=1-2
virtio1: local-lvm:vm-100-disk-1,size=1M

[before-upgrade]
memory: 64
scsi0: local:100/vm-100-disk-9.qcow2,size=8M
vmstate: local:100/vm-100-state-before-upgrade.raw
"""


def _item(kind, number, **more):
    fields = {"InstanceID": number, "ResourceType": kind, **more}
    return f"<Item>{''.join(f'<rasd:{k}>{v}</rasd:{k}>' for k, v in fields.items())}</Item>"


OVF = f"""\
<?xml version="1.0" encoding="UTF-8"?>
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1"
  xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1" xmlns:vmw="http://www.vmware.com/schema/ovf"
  xmlns:rasd="urn:rasd">
<References>
  <File ovf:id="file1" ovf:href="disk1.vmdk"/>
  <File ovf:id="file2" ovf:href="disk2.vmdk.gz" ovf:compression="gzip"/>
</References>
<DiskSection>
  <Disk ovf:diskId="one" ovf:fileRef="file1" ovf:capacity="2097152"/>
  <Disk ovf:diskId="two" ovf:fileRef="file2" ovf:capacity="2097152"/>
  <Disk ovf:diskId="empty" ovf:capacity="4" ovf:capacityAllocationUnits="byte * 2^20"/>
</DiskSection>
<VirtualSystem ovf:id="vm"><Name>Box</Name><VirtualHardwareSection>
  {_item(3, 1, VirtualQuantity=1)}
  {_item(4, 2, VirtualQuantity=128, AllocationUnits="byte * 2^20")}
  {_item(6, 3, ResourceSubType="VirtualSCSI")}
  {_item(17, 4, Parent=3, HostResource="ovf:/disk/one")}
  {_item(17, 5, Parent=3, HostResource="ovf:/disk/two")}
  {_item(17, 6, Parent=3, HostResource="ovf:/disk/empty")}
  {_item(10, 7, ResourceSubType="VmxNet3", Connection="VM Network", Address="00:50:56:01:02:03")}
  <vmw:Config ovf:required="false" vmw:key="firmware" vmw:value="efi"/>
</VirtualHardwareSection></VirtualSystem>
</Envelope>
"""
DOMAIN = f"""\
<domain type='kvm'>
  <name>mail</name><uuid>{UUID}</uuid>
  <memory unit='GiB'>2</memory><vcpu current='2'>8</vcpu>
  <os><type arch='x86_64' machine='pc-i440fx-7.2'>hvm</type></os>
  <clock offset='localtime'/>
  <devices>
    <disk type='file' device='disk'>
      <driver type='qcow2'/><source file='/elsewhere/mail.qcow2'/><target dev='hda' bus='ide'/>
    </disk>
    <disk type='file' device='cdrom'><source file='/a.iso'/><target dev='hdc' bus='ide'/></disk>
    <interface type='bridge'>
      <mac address='52:54:00:AA:BB:02'/><source bridge='br0'/><vlan><tag id='7'/></vlan>
    </interface>
    <hostdev mode='subsystem' type='usb'/>
  </devices>
</domain>
"""
VMX = """\
config.version = "8"
virtualHW.version = "14"
displayName = "old"
memSize = "1024"
scsi0.present = "TRUE"
scsi0:0.present = "TRUE"
scsi0:0.deviceType = "scsi-hardDisk"
scsi0:0.fileName = "old.vmdk"
ethernet0.present = "TRUE"
ethernet0.virtualDev = "vmxnet3"
ethernet0.networkName = "VM Network"
ethernet0.generatedAddress = "00:50:56:01:02:03"
"""
