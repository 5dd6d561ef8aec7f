"""What a folder means: junk, trash, another neutral folder, or ordinary. Never fails."""

import unicodedata
from collections.abc import Mapping, Sequence
from enum import StrEnum

from mailnb.config.learning import LearningSettings


class Role(StrEnum):
    JUNK = "junk"
    TRASH = "trash"
    NEUTRAL = "neutral"
    ORDINARY = "ordinary"


_BUILT_IN = {
    Role.JUNK: """
        Junk, Spam, Junk Mail, Junk Email, Junk E-Mail, Junk-E-Mail, Junkmail, Bulk Mail, Spambox,
        Spamverdacht, Unerwünscht, Courrier indésirable, Indésirables, Pourriel, Pourriels,
        Correo no deseado, Correo basura, No deseado, Posta indesiderata, Indesiderata,
        Lixo Eletrônico, Lixo Eletrónico, Ongewenste e-mail, Ongewenst, Skräppost, Søppelpost,
        Uønsket e-post, Uønsket post, Uønsket mail, Roskaposti, Nevyžádaná pošta, Nevyžiadaná pošta,
        Wiadomości-śmieci, Niechciane, Levélszemét, Gereksiz, Gereksiz E-posta, Önemsiz,
        Ανεπιθύμητα, Спам, Нежелательная почта, Небажана пошта, 垃圾, 垃圾箱, 垃圾邮件, 垃圾郵件,
        迷惑メール, 스팸, 스팸메일함, 정크 메일""",
    Role.TRASH: """
        Trash, Bin, Deleted, Deleted Items, Deleted Messages, Papierkorb, Gelöscht,
        Gelöschte Elemente, Gelöschte Objekte, Corbeille, Éléments supprimés, Papelera,
        Elementos eliminados, Cestino, Posta eliminata, Lixeira, Lixo, Itens Excluídos,
        Itens Eliminados, Prullenbak, Prullenmand, Verwijderde items, Papperskorg, Papperskorgen,
        Borttaget, Papirkurv, Slettede elementer, Slettet post, Roskakori, Poistetut, Koš, Kôš,
        Odstraněná pošta, Kosz, Elementy usunięte, Kuka, Törölt elemek, Çöp Kutusu, Silinmiş Öğeler,
        Κάδος, Διαγραμμένα, Корзина, Удаленные, Удалённые, Кошик, Видалені, 已删除, 已删除邮件,
        已删除消息, 废件箱, 废纸篓, 垃圾桶, 刪除的郵件, ゴミ箱, ごみ箱, 削除済みアイテム, 휴지통,
        지운 편지함""",
    # EXPUNGED is where Dovecot's lazy_expunge plugin keeps whatever was deleted, Junk included.
    Role.NEUTRAL: """
        Sent, Sent Items, Sent Mail, Sent-Mail, Sent Messages, Drafts, Draft, Outbox, Templates,
        Notes, Expunged, Gesendet, Gesendete Elemente, Gesendete Objekte, Entwürfe, Postausgang,
        Envoyés, Éléments envoyés, Messages envoyés, Brouillons, Enviados, Elementos enviados,
        Borradores, Inviata, Inviati, Posta inviata, Bozze, Enviadas, Itens Enviados, Rascunhos,
        Verzonden, Verzonden items, Concepten, Skickat, Sendt, Sendte elementer, Sendt post, Utkast,
        Kladder, Lähetetyt, Luonnokset, Odeslané, Odeslaná pošta, Odoslané, Koncepty, Wysłane,
        Elementy wysłane, Robocze, Wersje robocze, Elküldött elemek, Piszkozatok,
        Gönderilmiş Öğeler, Taslaklar, Απεσταλμένα, Πρόχειρα, Отправленные, Черновики, Исходящие,
        Надіслані, Чернетки, 已发送, 已发送邮件, 已发送消息, 发件箱, 草稿, 草稿箱, 寄件備份,
        送信済み, 送信済みアイテム, 送信済みトレイ, 下書き, 보낸 편지함, 임시 보관함""",
}


class Roles:
    """Configured names beat the server's word (RFC 6154), which beats the built-in names."""

    def __init__(self, settings: LearningSettings) -> None:
        self._built_in = {
            _fold(name): role for role, names in _BUILT_IN.items() for name in names.split(",")
        }
        configured = {
            Role.JUNK: settings.junk_folders,
            Role.TRASH: settings.trash_folders,
            Role.NEUTRAL: settings.neutral_folders,
            Role.ORDINARY: settings.ordinary_folders,
        }
        self._configured = {
            _key(name.split("/")): role for role, names in configured.items() for name in names
        }

    def of(self, path: Sequence[str], special_use: Mapping[tuple[str, ...], Role]) -> Role:
        """The role of the nearest folder that has one of its own, from `path` up to the top."""
        for depth in range(len(path), 0, -1):
            parent = tuple(path[:depth])
            key = _key(parent)
            role = self._configured.get(key) or special_use.get(parent) or self._built_in.get(key)
            if role:
                return role
        return Role.ORDINARY


def _key(path: Sequence[str]) -> str:
    """Folders under the Inbox are judged by their own name: some servers keep all folders there."""
    return "/".join(map(_fold, path)).removeprefix("inbox/")


def _fold(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()
