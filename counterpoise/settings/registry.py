"""Every study by name."""

from counterpoise.settings.ate import AteSettings, ReweightSettings
from counterpoise.settings.balance import BalanceSettings
from counterpoise.settings.compare import CompareSettings
from counterpoise.settings.mpe import MpeSettings
from counterpoise.settings.patt import PattSettings
from counterpoise.settings.study import StudySettings
from counterpoise.settings.synth import SynthSettings

STUDIES: dict[str, type[StudySettings]] = {
    kind.study: kind
    for kind in (
        AteSettings,
        BalanceSettings,
        CompareSettings,
        MpeSettings,
        PattSettings,
        ReweightSettings,
        SynthSettings,
    )
}
