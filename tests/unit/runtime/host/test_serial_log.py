import shutil

from poollet.runtime.host.serial_log import append, mark_start, output_after, was_written


def test_output_is_followed_across_a_rotation(tmp_path):
    (log := tmp_path / "serial.log").write_text("sent")
    then = log.stat()
    assert output_after(log, then) == b""
    append(log, b"one ")
    log.rename(tmp_path / "serial.log.0")
    log.write_text("two")
    assert output_after(log, then) == b"one two"


def test_an_earlier_boot_passes_no_probe_after_a_migration(tmp_path):
    (log := tmp_path / "serial.log").write_text("login:")
    mark_start(mark := tmp_path / "mark", log)
    copy = shutil.copy(log, tmp_path / "copy")
    assert not was_written("login:", mark, copy)
    append(copy, b"login:")
    assert was_written("login:", mark, copy)
