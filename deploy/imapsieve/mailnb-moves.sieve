# Teach mailnb from moves, by the folder rules that need no memory of earlier ones.
require ["copy", "environment", "imap4flags", "imapsieve", "regex", "variables",
         "vnd.dovecot.imapsieve", "vnd.dovecot.pipe"];

# mailnb's built-in folder names. Add your own, each between bars.
set :lower "junk" text:
|Junk|Spam|Junk Mail|Junk Email|Junk E-Mail|Junk-E-Mail|Junkmail|Bulk Mail|Spambox|Spamverdacht|
|Unerwünscht|Courrier indésirable|Indésirables|Pourriel|Pourriels|Correo no deseado|Correo basura|
|No deseado|Posta indesiderata|Indesiderata|Lixo Eletrônico|Lixo Eletrónico|Ongewenste e-mail|
|Ongewenst|Skräppost|Søppelpost|Uønsket e-post|Uønsket post|Uønsket mail|Roskaposti|
|Nevyžádaná pošta|Nevyžiadaná pošta|Wiadomości-śmieci|Niechciane|Levélszemét|Gereksiz|
|Gereksiz E-posta|Önemsiz|Ανεπιθύμητα|Спам|Нежелательная почта|Небажана пошта|垃圾|垃圾箱|垃圾邮件|
|垃圾郵件|迷惑メール|스팸|스팸메일함|정크 메일|
.
;
set :lower "neutral" text:
|Trash|Bin|Deleted|Deleted Items|Deleted Messages|Papierkorb|Gelöscht|Gelöschte Elemente|
|Gelöschte Objekte|Corbeille|Éléments supprimés|Papelera|Elementos eliminados|Cestino|
|Posta eliminata|Lixeira|Lixo|Itens Excluídos|Itens Eliminados|Prullenbak|Prullenmand|
|Verwijderde items|Papperskorg|Papperskorgen|Borttaget|Papirkurv|Slettede elementer|Slettet post|
|Roskakori|Poistetut|Koš|Kôš|Odstraněná pošta|Kosz|Elementy usunięte|Kuka|Törölt elemek|Çöp Kutusu|
|Silinmiş Öğeler|Κάδος|Διαγραμμένα|Корзина|Удаленные|Удалённые|Кошик|Видалені|已删除|已删除邮件|
|已删除消息|废件箱|废纸篓|垃圾桶|刪除的郵件|ゴミ箱|ごみ箱|削除済みアイテム|휴지통|지운 편지함|Sent|
|Sent Items|Sent Mail|Sent-Mail|Sent Messages|Drafts|Draft|Outbox|Templates|Notes|Expunged|
|Gesendet|Gesendete Elemente|Gesendete Objekte|Entwürfe|Postausgang|Envoyés|Éléments envoyés|
|Messages envoyés|Brouillons|Enviados|Elementos enviados|Borradores|Inviata|Inviati|Posta inviata|
|Bozze|Enviadas|Itens Enviados|Rascunhos|Verzonden|Verzonden items|Concepten|Skickat|Sendt|
|Sendte elementer|Sendt post|Utkast|Kladder|Lähetetyt|Luonnokset|Odeslané|Odeslaná pošta|Odoslané|
|Koncepty|Wysłane|Elementy wysłane|Robocze|Wersje robocze|Elküldött elemek|Piszkozatok|
|Gönderilmiş Öğeler|Taslaklar|Απεσταλμένα|Πρόχειρα|Отправленные|Черновики|Исходящие|Надіслані|
|Чернетки|已发送|已发送邮件|已发送消息|发件箱|草稿|草稿箱|寄件備份|送信済み|送信済みアイテム|
|送信済みトレイ|下書き|보낸 편지함|임시 보관함|
.
;

# A copy marked deleted counts as absent.
if hasflag "\\Deleted" { stop; }

# A subfolder has its top folder's role, but one under the Inbox is judged by its own name.
# On APPEND the source is unknown, and Dovecot gives the target for both.
if environment :regex "vnd.dovecot.mailbox-from" "^(INBOX[./])?([^./]*)" { set :lower "from" "${2}"; }
if environment :regex "imap.mailbox" "^(INBOX[./])?([^./]*)" { set :lower "to" "${2}"; }
if environment :matches "imap.user" "*" { set "user" "${1}"; }

set "from_role" "ordinary";
if string :contains "${junk}" "|${from}|" { set "from_role" "junk"; }
if string :contains "${neutral}" "|${from}|" { set "from_role" "neutral"; }
set "to_role" "ordinary";
if string :contains "${junk}" "|${to}|" { set "to_role" "junk"; }
if string :contains "${neutral}" "|${to}|" { set "to_role" "neutral"; }

if string :is "${to_role}" "junk" {
  # Spam that mailnb itself caught teaches nothing, unless the user has had it as ordinary mail.
  if anyof (not header :contains "X-Spam-Mailnb" "verdict=spam;",
            string :is "${from_role}" "ordinary") {
    pipe :copy "mailnb-tell" ["spam", "${user}"];
  }
} elsif allof (string :is "${from_role}" "junk", string :is "${to_role}" "ordinary") {
  pipe :copy "mailnb-tell" ["ham", "${user}"];
}
