"""The thresholds of the judge: the config's `judge` section."""

from typing import Annotated, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from kvcliff.core.records import Precision, TargetLimits

Positive = Annotated[float, Field(gt=0)]
_STRICT = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Limits(BaseModel):
    """How far below the oracle's best logit the tokens of a healthy run lie."""

    model_config = _STRICT

    noise_gap: Positive  # up to here a gap is rounding; above it, a baseline must share it
    max_gap: Positive  # one gap above this is corrupt
    window_gap: Positive  # so are gaps that add up to more than this within one window

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.noise_gap > self.max_gap:
            raise ValueError(f"`noise_gap` ({self.noise_gap:g}) must not be above `max_gap`; lower it too")
        return self

    def with_own(self, chosen: TargetLimits) -> "Limits":
        """A `max_gap` alone accepts every gap up to it, and moves `window_gap` in proportion."""
        max_gap = chosen.max_gap or max(self.max_gap, chosen.noise_gap or 0)
        return Limits(
            noise_gap=chosen.noise_gap or chosen.max_gap or self.noise_gap,
            max_gap=max_gap,
            window_gap=chosen.window_gap or self.window_gap * max_gap / self.max_gap,
        )


class Policy(BaseModel):
    """`benchmarks/accuracy` sets the defaults of fp16, int8 and int4 on one half of its outputs."""

    model_config = _STRICT

    fp32: Limits = Limits(noise_gap=0.01, max_gap=0.02, window_gap=0.04)
    fp16: Limits = Limits(noise_gap=0.47, max_gap=0.71, window_gap=1.3)
    int8: Limits = Limits(noise_gap=0.47, max_gap=0.71, window_gap=1.3)
    int4: Limits = Limits(noise_gap=0.47, max_gap=12, window_gap=39)
    pooled_gap: Positive = 0.006  # a larger mean gap over several prompts is a loss
    window_tokens: int = Field(default=32, ge=1, le=4096)
    control_factor: float = Field(default=3, gt=1)  # gaps this many times a baseline's are corrupt
    sampled_odds: float = Field(default=1e-7, gt=0, lt=1)  # false alarms for each sampled token
    speed_factor: float = Field(default=4, gt=1)  # this many times the healthy speed is impossible
    near_tie: float = Field(default=0.05, ge=0, le=1)  # warn of a narrower margin between probabilities

    @field_validator("fp32", "fp16", "int8", "int4", mode="before")
    @classmethod
    def _keep_other_defaults(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, dict) and info.field_name:
            return cls.model_fields[info.field_name].default.model_dump() | value
        return value

    def limits(self, precision: Precision) -> Limits:
        """The gaps that rounding at this precision can explain."""
        limits: Limits = getattr(self, precision)
        return limits

    def widening(self, chosen: TargetLimits | None) -> float:
        """How many times as much as the judge a target's own limits allow within a window."""
        return self.int8.with_own(chosen).window_gap / self.int8.window_gap if chosen else 1.0

    def for_target(self, chosen: TargetLimits | None) -> "Policy":
        """With a target's own limits in place of those of each precision."""
        if chosen is None:
            return self
        return self.model_copy(
            update={name: self.limits(name).with_own(chosen) for name in get_args(Precision)}
        )
