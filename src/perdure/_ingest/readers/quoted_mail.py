"""Removes from a reply the earlier messages that it quotes. They are records of their own."""

import re

# "VS" is a reply in Finnish and a forward in Danish. Keeping a copy is better than losing a text.
_FORWARD_SUBJECT = re.compile(
    r"(?:\[[^\]]*\] *)?(?:fwd?|wg|tr|rv|enc|i|vb|vs|vl|pd|fs|doorst|ilt|redir\w*|πρθ|пересл\w*|ส่งต่อ"
    r"|chuyển tiếp|转发|轉寄|転送|전달) ?[:：]",
    re.I,
)
_REPLY_SUBJECT = re.compile(r"(?:\[[^\]]*\] *)?(?:re|aw|sv|antw|odp|res|r|ynt|απ|回复|答复|отв) ?[:：]", re.I)
_FORWARD_LINE = re.compile(
    r"[-> ]*(?:Forwarded message|Begin forwarded message|Weitergeleitete Nachricht)", re.I
)
# Such as "On 3 March 2026, Ana <ana@example.org> wrote:", in any language.
_ATTRIBUTION = re.compile(r"(?=.*(?:\d{4}|\d:\d\d|@|wrote|writes)).{0,300}[:：]\s*")
_SEPARATOR = re.compile(
    r"\s*-{2,} ?(?:Original|Ursprüngliche|Message d'origine|Mensaje original|Oorspronkelijk)"
)
_SENDER = re.compile(r"\*?(?:From|Von|De|Da|Van|Från|Fra|Od|От|De la|Kimden|Από|Từ|จาก|发件人|差出人) ?[:：]")
_SENT = re.compile(
    r"\*?(?:Sent|Date|Gesendet|Datum|Envoyé|Enviad[oa](?: el| em)?|Inviato|Verzonden|Skickat|Sendt|Wysłano"
    r"|Отправлено|Trimis|Gönderil(?:en|di)|Στάλθηκε|Đã gửi|ส่ง|发送时间|送信日時) ?[:：]"
)


def drop_history(body: str, subject: str, is_reply: bool) -> tuple[str, int]:
    """Return the writer's own text, and how many lines were dropped. A forwarded message stays whole."""
    if _FORWARD_SUBJECT.match(subject):
        return body, 0
    is_reply = is_reply or bool(_REPLY_SUBJECT.match(subject))
    lines = body.split("\n")
    kept: list[str] = []
    is_in_quote = False
    for number, line in enumerate(lines):
        if _FORWARD_LINE.match(line) and not is_in_quote:
            kept += lines[number:]
            break
        starts_copy = _SENDER.match(line) and any(map(_SENT.match, lines[number + 1 : number + 4]))
        if is_reply and (starts_copy or _SEPARATOR.match(line)):
            break
        if (line.startswith(">") and not line.startswith(">>> ")) or (is_in_quote and line.startswith(">")):
            is_in_quote = is_in_quote or _drop_attribution(kept) or is_reply
        elif line.strip():
            is_in_quote = False
        if not is_in_quote:
            kept.append(line)
    dropped = sum(map(bool, map(str.strip, lines))) - sum(map(bool, map(str.strip, kept)))
    return "\n".join(kept).strip().rstrip("_\n"), dropped


def _drop_attribution(kept: list[str]) -> bool:
    end = len(kept)
    while end and not kept[end - 1].strip():
        end -= 1
    if not (end and len(kept[end - 1]) < 300 and _ATTRIBUTION.fullmatch(kept[end - 1])):
        return False
    if not re.search(r"@|\d:\d\d|(?:wrote|writes|schrieb.*|écrit ?|escribió):\s*$", kept[end - 1]):
        return False
    # A long attribution is wrapped, and then its date is on the line before.
    above = kept[end - 2] if end > 1 and not re.search(r"\d{4}", kept[end - 1]) else ""
    is_wrapped = re.match(r"(?:On|Am|Le|El) .*\d{4}|.*\d{4}.*<$", above[:300])
    del kept[end - 1 - bool(is_wrapped) :]
    return True
