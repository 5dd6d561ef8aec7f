"""The filter's plugins and model with no database, for trying things out. Nothing is kept."""

from collections.abc import Iterable

from mailnb.config import Settings
from mailnb.mail.message import Message, as_message
from mailnb.model import explaining, scoring, teaching
from mailnb.model.explaining import Explanation
from mailnb.model.scoring import Verdict
from mailnb.model.state import Model
from mailnb.plugin.evidence import Evidence
from mailnb.plugin.runner import Plugins


class Sandbox:
    def __init__(self, settings: Settings) -> None:
        self.plugins = Plugins(settings.plugins)
        self._model = Model(settings.model)

    def read(self, mails: Iterable[bytes | Message]) -> list[Evidence]:
        """The result serves any sandbox with the same plugins."""
        return self.plugins.read(mails)

    def learn(
        self, evidence: Evidence, label: str, confirmation: bool = False, user: str = ""
    ) -> None:
        spam = label == "spam"
        if not (confirmation and teaching.opposes(self._model, evidence, spam, user)):
            teaching.teach(self._model, evidence, spam, user, confirmation)

    def classify(self, evidence: Evidence, user: str = "") -> Verdict:
        return scoring.classify(self._model, [evidence], [user])[0]

    def explain(self, mail: bytes | Message) -> Explanation:
        return explaining.explain(self._model, self.plugins, as_message(mail))
