import pytest
from hypothesis import given
from hypothesis import strategies as st

from kvcliff.redact import redact, redact_version


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("at /Users/someone/code/x.swift:3", "at ~/code/x.swift:3"),
        ('{"path":"\\/home\\/someone\\/x"}', '{"path":"~\\/x"}'),
        ("device 00008150-001A2B3C4D5E6F70 up", "device [redacted] up"),
        ("id 511BA04E-680D-4E13-9A4F-7C19ACA5E1F4.", "id [redacted]."),
        ("on Some One\u2019s iPhone now", "on [redacted] now"),
        ("via Some-iPhone.coredevice.local", "via [redacted]"),
        ('"serialNumber" : "F2LX1234ABCD",', '"serialNumber" : "[redacted]",'),
        ("ECID=1234567890123456", "ECID=[redacted]"),
        ("Authorization: Bearer abc.def-ghi", "Authorization: Bearer [redacted]"),
        ("token hf_" + "aB3" * 11, "token [redacted]"),
        ("\x1b[1mhf_" + "aB3" * 11 + "\x1b[0m", "[redacted]"),
        ("signed by dev@example.com", "signed by [redacted]"),
    ],
)
def test_private_shapes_are_removed(text, clean):
    assert redact(text) == clean
    assert redact(clean) == clean


@pytest.mark.parametrize(
    "text",
    [
        "GrowingKVCache pipelined grow: 256 \u2192 2048, 44 layers",
        "revision 5864ec7a5581940958e58354a6b6c46c8f06891e of lab/model@5864ec7a",
        "max_tokens=1024 first_token: 0.6512345 time_per_token=12.345678 eos_token: 166101",
        "kIOGPUCommandBufferCallbackErrorOutOfMemory at 2026-07-24T10:00:00",
    ],
)
def test_evidence_is_kept(text):
    assert redact(text) == text


def test_a_short_private_name_is_removed_only_as_a_word():
    assert redact("mac on a machine", ["mac"]) == "[redacted] on a machine"


def test_versions_that_differ_stay_different():
    build = "511BA04E-680D-4E13-9A4F-7C19ACA5E1F4 mac"
    assert redact_version(f"{build} SERIAL-12345", ["mac", "SERIAL-12345"]) == f"{build} [redacted]"


@given(st.text(), st.text(st.sampled_from("QZX019.*(\\"), min_size=8, max_size=30), st.text())
def test_a_private_string_never_survives(before, secret, after):
    assert secret not in redact(before + secret + after, [secret])
