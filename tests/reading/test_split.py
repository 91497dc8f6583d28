import pytest

from mailgate.mail.parse.read import read_mail
from mailgate.mail.quotes.history import unheld
from tests.reading.mails import FIELDS, WROTE, forward, mail, mixed, quote, reply

OPUS = "Opus <opus@example.com>"
ATTRIBUTIONS = [
    WROTE,
    "On Mon, Jan 5, 2026 at 9:30 AM Opus the Patient Reviewer <\nopus@example.com> wrote:",
    "On Mon, Jan 5, 2026 at 9:30 AM Opus the Patient Reviewer <opus@example.com>\nwrote:",
    "On Mon, Jan 5, 2026 at 9:30 AM Opus the Patient Reviewer\n<opus@example.com> wrote:",
    "On Monday, January 5, 2026 at 09:30:00 AM GMT+1, Opus the Patient\nReviewer wrote:",
    "On 5 Jan 2026, at 09:30, opus wrote:",
    f"---- On Mon, 05 Jan 2026 09:30:00 +0100 {OPUS} wrote ----",
    "At 1/5/2026 09:30 AM, you wrote:",
    "Opus wrote on 05/01/2026 09:30:",
    f"{OPUS} wrote on 01/05/2026 09:30:00 AM:",
    f"Am 05.01.26 um 09:30 schrieb {OPUS}:",
    f"{OPUS} schrieb am Mo., 5. Jan. 2026,\n09:30:",
    f"{OPUS} hat am 5. Januar 2026 um 09:30 geschrieben:",
    f"Le lun. 5 janv. 2026 à 09:30, {OPUS} a\nécrit\u202f:",
    "El lun, 5 ene 2026 a las 9:30, Opus (<opus@example.com>) escribió:",
    f"Em seg., 5 de jan. de 2026 às 09:30, {OPUS} escreveu:",
    f"Il giorno lun 5 gen 2026 alle ore 09:30 {OPUS} ha scritto:",
    f"Op 5 jan. 2026 om 09:30 heeft {OPUS} het volgende geschreven:",
    f"man. 5. jan. 2026 kl. 09.30 skrev {OPUS}:",
    f"{OPUS} kirjoitti 5.1.2026 kello 9.30:",
    f"W dniu 5.01.2026 o 09:30, {OPUS} pisze:",
    f"pon., 5 sty 2026 o 09:30 {OPUS} napisał(a):",
    f"2026. 01. 05. 9:30 időpontban {OPUS} ezt írta:",
    f"{OPUS}, 5 Oca 2026 Pzt, 09:30 tarihinde şunu yazdı:",
    f"пн, 5 янв. 2026 г. в 09:30, {OPUS}:",
    f"Понедельник, 5 января 2026, 9:30 +03:00 от {OPUS}:",
    f"05.01.2026, 09.30, {OPUS}:",
    f"{OPUS} schrieb am Mo., 5.\nJan. 2026, 09:30:",
    f"2026-01-05 9:30 GMT+01:00 {OPUS}:",
    f"2026年1月5日(月) 9:30 {OPUS}:",
    f"2026/01/05 9:30、{OPUS}のメール:",
    f"{OPUS} 于2026年1月5日周一 09:30写道：",
    "在 2026年1月5日，09:30，Opus 写道：",
    f"2026년 1월 5일 (월) 오전 9:30, {OPUS}님이 작성:",
    "На 5.01.26 г. в 9:30, opus написа:",
    "El 5/1/26 a les 9:30, opus ha escrit:",
    f"सोम, 5 जन॰ 2026, 9:30 am को {OPUS} ने लिखा:",
    f"\u202bدر تاریخ دوشنبه ۵ ژانویه ۲۰۲۶ ساعت ۹:۳۰ {OPUS} نوشت:\u202c",
    f"Vào Th 2, 5 thg 1, 2026 vào lúc 09:30 {OPUS} đã viết:",
    f"\u202bבתאריך יום ב׳, 5 בינו׳ 2026 ב-9:30 מאת \u202a{OPUS}\u202c\u200f:\u202c",
]
UNKNOWN = [  # by their words, so only their shape shows what they are
    f"{OPUS} escreveu (segunda, 5/01/2026 à(s) 09:30):",
    f"{OPUS} ezt írta (időpont: 2026. jan. 5., H,\n9:30):",
    f"{OPUS} şunları yazdı (5 Oca 2026 09:30):",
    f"\u202bفي الاثنين، ٥ يناير ٢٠٢٦ في ٩:٣٠ ص تمت كتابة ما يلي بواسطة \u202a{OPUS}\u202c:\u202c",
    f"৫ জানু, ২০২৬ ৯:৩০ AM তারিখে {OPUS} লিখেছেন:",
    "Ar 05/01/2026 09:30, ysgrifennodd opus:",
]
FOREIGN_FIELDS = [
    f"Từ: {OPUS}\nĐã gửi: Thứ Hai, 5 tháng 1, 2026 9:30\nĐến: Tôi\nChủ đề: Xuất",
    f"Dari: {OPUS}\nDikirim: Senin, 5 Januari 2026 09.30\nKepada: Saya\nSubjek: Ekspor",
    f"\u200fمن: {OPUS}\n\u200fتم الإرسال: ٥ يناير, ٢٠٢٦ ٩:٣٠\nإلى: أنا\nالموضوع: تصدير",
    f"จาก: {OPUS}\nส่ง: 5 มกราคม 2569 9:30\nถึง: ฉัน\nชื่อเรื่อง: ส่งออก",
    f"Nuo: {OPUS}\nIšsiųsta: 2026 m. sausio 5 d. 09:30\nKam: Aš\nTema: Eksportas",
]
PATCH = (
    "From 1a2b Mon Sep 17 00:00:00 2001\nFrom: Owner <owner@example.com>\n"
    "Date: Mon, 5 Jan 2026 09:30:00 +0100\nSubject: [PATCH] Round up\n\n---\n-a\n+b"
)
SESSION = "\n".join(f">>> pages({n})" for n in range(7))
BLOCKS = [
    *FOREIGN_FIELDS,
    FIELDS,
    "-----Original Message-----",
    f"-----Original Message-----\n{FIELDS}",
    "---- Replied Message ----\n| From | customer@example.com |",
    f"{'_' * 32}\n{FIELDS}",
    FIELDS.replace("\n", "\n\n"),
    "*From:* Customer [mailto:\ncustomer@example.com]\n*Sent:* 5 January 2026\n*Subject:* Export",
    "Date: Mon, 5 Jan 2026 09:30\nSubject: Export\nFrom: customer@example.com\nTo: me@example.com",
    "From: Customer\nSent: Monday 9:30\nTo: Me; Owner;\nSupport\nSubject: Export",
    "From: Customer\n<customer@example.com>\nSent: 5 January 2026\nSubject: Export",
    "От: Клиент\nОтправлено: 5 января 2026 г. 9:30\nКому: Я",
    "De : Client <customer@example.com>\nEnvoyé : lundi 5 janvier 2026\nÀ : Moi\nObjet : Export",
    "差出人: 顧客 <customer@example.com>\n送信日時: 2026年1月5日 9:30\n宛先: 私\n件名: 出力",
    "---------- 原始邮件 ----------\n发件人: 客户\n发送时间: 2026年1月5日\n主题: 导出",
    f"{'_' * 32}\nOddi wrth: customer@example.com\nAnfonwyd: 5 Ionawr 2026 09:30\nPwnc: Allforio",
    ">>> Customer <customer@example.com> 1/5/2026 9:30 AM >>>",
]
BANNERS = [
    "---------- Forwarded message ---------",
    "Begin forwarded message:\n",
    "Anfang der weitergeleiteten Nachricht:\n",
    "Début du message réexpédié :\n",
    "Początek przekazywanej wiadomości:\n",
    "Начало переадресованного сообщения:\n",
    "Початок листа, що пересилається:\n",
    "İleti başlangıcı:\n",
    "-------- Välitetty viesti / Fwd.Msg --------",
    "-------- İletilen İleti --------",
    "-------- 転送されたメッセージ --------",
    "転送されたメッセージ:\n",
    "下面是被转发的邮件：\n",
    "Bắt đầu thư được chuyển tiếp:\n",
    "-------- Pesan Diteruskan --------",
    "-------- Missatge reenviat --------",
    "-------- Препратено писмо --------",
    "-------- הודעה שהועברה --------",
    "-------- رسالة ممرّرة --------",
    "-------- ข้อความที่ส่งต่อ --------",
]


@pytest.mark.parametrize("attribution", ATTRIBUTIONS)
@pytest.mark.parametrize("old", ["> Done.", "Done."])
def test_top_posted(attribution, old):
    read = reply(f"Deploy on 5.1.2026 at 10:30\n{attribution}\n\n{old}\n")
    assert (read.text, read.quoted) == ("Deploy on 5.1.2026 at 10:30", f"{attribution}\n\n{old}")


@pytest.mark.parametrize(
    "attribution",
    [
        "On Mon, opus wrote:",
        "Yesterday, opus wrote:",
        "Le lundi, opus a écrit :",
        "opus@example.com wrote:",
        "opus.app wrote:",
        "my-coder ha scritto:",
        "opus さんは書きました:",
        f"Quoting {OPUS}:",
        "Quoting opus (2026-01-05 09:30:00)",
        f"* {OPUS} [2026-01-05 09:30]:",
        "Excerpts from opus's message of January 5, 2026 9:30 am:",
        "Jan 5, 2026, 09:30 by opus@example.com:",
        f"On Mon, 5 Jan 2026 09:30:00 +0000\n{OPUS} wrote:",
        f"------- Original Message -------\n{WROTE}",
        "נכתב על ידי opus, ב־5.1.2026 בשעה 9:30:",
        *UNKNOWN,
    ],
)
def test_an_attribution_above_a_short_quote_is_never_the_senders(attribution):
    history = f"{attribution}\n> Merge?"
    above = reply(f"yes\n\n{history}")
    assert (above.text, above.quoted, unheld(above.quoted, ["Merge?"])) == ("yes", history, "")
    assert reply(f"{history}\nyes").text == f"{quote(attribution)}\n> Merge?\nyes"


@pytest.mark.parametrize("block", BLOCKS)
def test_history_without_quote_marks(block):
    read = reply(f"Priority: high\n\n{block}\n\nIt fails.")
    assert (read.text, read.forwarded) == ("Priority: high", "")
    assert read.quoted == f"{block}\n\nIt fails."


@pytest.mark.parametrize("note", ["", "Task: fix it"])
@pytest.mark.parametrize(
    "start", [*BLOCKS, *ATTRIBUTIONS[:3], *(f"{b}\n{FIELDS}" for b in BANNERS)]
)
def test_nothing_forwarded_passes_for_the_senders(note, start):
    material = f"{start}\n\n/stop\n\n{WROTE}\n> Sure?\nyes"
    for shown in (material, quote(material)):
        read = forward(f"{note}\n\n{shown}")
        assert (read.text, read.forwarded, read.is_forward) == (note, shown, True)


@pytest.mark.parametrize("banner", BANNERS)
def test_forward_with_a_new_subject(banner):
    read = forward(f"Fix it.\n\n{banner}\n{FIELDS}\n\n> Sure?\nyes", subject="A bug")
    assert (read.text, read.is_forward) == ("Fix it.", True)
    assert read.forwarded.endswith("yes")


@pytest.mark.parametrize(
    "subject", ["FW: x", "TR\xa0: x", "[ext] WG: x", "[Fwd: x]", "VS: x", "転送：x", "x (fwd)"]
)
def test_subjects_of_forwards(subject):
    assert forward(f"{FIELDS}\n\nyes", subject).is_forward


def test_forward_in_an_unknown_shape():
    read = forward("Fix it.\n\n~ Customer ~ 2026 ~ says:\nyes")
    assert (read.text, read.forwarded) == ("Fix it.", "~ Customer ~ 2026 ~ says:\nyes")


def test_words_below_a_forward_whose_end_shows():
    apple = quote(f"Begin forwarded message:\n\n{FIELDS}\n\nyes")
    mutt = f"----- Forwarded message from {OPUS} -----\n\nyes\n\n----- End forwarded message -----"
    for material in (apple, mutt):
        read = forward(f"{material}\n\nFix it.")
        assert (read.text, read.forwarded) == ("Fix it.", material)


def test_forwarded_line_that_lost_its_mark():
    read = forward(f"Forwarded message:\n\n{quote(FIELDS)}\n>\n> Say\nyes\n> to it.\nFix it.")
    assert (read.text, "\nyes\n" in read.forwarded) == ("Fix it.", True)


def test_open_fence_in_the_note_hides_no_forward():
    assert forward(f"```\nlog\n\n{BANNERS[0]}\n{FIELDS}\n\n```\nyes").text == "```\nlog"


def test_cue_on_the_line_of_the_senders_words():
    assert reply(f"Go ahead.    {WROTE}\n\nDone.").text == "Go ahead."
    glued = "Fix it.  ----- Forwarded Message ----- " + FIELDS.replace("\n", "")
    assert forward(f"{glued}\nyes").text == "Fix it."


def test_replies_that_are_no_forwards():
    history = quote(f"---------- Forwarded message ---------\n{FIELDS}\n\nIt fails.")
    read = reply(f"Go on.\n\n{WROTE}\n{history}", "Re: Fwd: Export")
    assert (read.text, read.forwarded, read.is_forward) == ("Go on.", "", False)
    finnish = "Lähettäjä: customer@example.com\nLähetetty: 5.1.2026\nAihe: Vienti\n\nEi toimi."
    assert not reply(f"Jatka.\n\n{finnish}", "VS: Vienti").is_forward
    attached = "Content-Type: message/rfc822\n\nFrom: customer@example.com\n\nyes"
    read = read_mail(mixed("\nSee this.", attached, header="In-Reply-To: <1@example.com>\n"))
    assert (read.text, read.is_forward) == ("See this.", False)
    assert read.forwarded == "From: customer@example.com\n\nyes"


def test_inline_answers_keep_what_they_answer():
    read = reply(f"{WROTE}\n> Merge?\nyes\n> Tag?\n    not yet\n> Bye.\n\n-- \nMe")
    assert read.text == f"> {WROTE}\n> Merge?\nyes\n> Tag?\n    not yet\n\n-- \nMe"
    assert read.quoted == "> Bye."


def test_answer_below_a_long_quote_keeps_it():
    passage = quote("\n".join(f"line {n}" for n in range(50)))
    assert passage in reply(f"One remark.\n\n{WROTE}\n{passage}\nWrong.").text


@pytest.mark.parametrize(
    "below",
    [
        "-- \nMe",
        "Regards, Me",
        "Sent from my phone",
        "Get Outlook for iOS<https://example.com/app>",
        "Von meinem/meiner Galaxy gesendet",
        "发自我的iPhone",
        "Отправлено с iPhone",
    ],
)
def test_signature_below_history(below):
    read = reply(f"Go.\n{WROTE}\n> Merge?\n{below}")
    assert (read.text, read.quoted) == (f"Go.\n{below}", f"{WROTE}\n> Merge?")


@pytest.mark.parametrize(
    "body",
    [
        "    indented()\nWhy?",
        "What does this mean?\n> the index is stale",
        "No, you wrote:\n> the index is stale",
        "On balance, keep what you wrote:\n> the index is stale",
        "Quoting the manual:\n> the index is stale",
        "Why does this fail?\n>>> import export",
        "On 2026-01-05 at 09:30 customer@example.com got this error:\nTraceback",
        "On 5 Jan 2026 you seem to have misread what the customer wrote:\nall rows",
        "Send the 2026 report to Customer <customer@example.com>",
        "On the whole I like what you wrote:\nkeep it",
        "Please summarise the forwarded message:\nit is in the ticket",
        "Send this:\nFrom: a@example.com\nTo: b@example.com\nSubject: Hello\n\nand tell me",
        "Meeting: 5 Jan 2026 10:00\nHost: owner@example.com\nRoom: 4\n\nBook it.",
        "Book this:\nFrom: Tokyo\nTo: Osaka\nDate: 5 January 2026 09:30\n\nA window seat.",
        "Book this:\n-----\nFrom: Tokyo\nTo: Osaka\nDate: 5 January 2026 09:30",
        "Find the mails\nFrom: customer@example.com\nDate: 5 January 2026\n\nand sum them up.",
        "Hallo,\n\nAm 5.1.2026 um 9:30, kam dieser Fehler:\n> ENOENT\nBitte beheben.",
        f"Apply this:\n\n{PATCH}\n\nThen raise the version.",
        f"I tried\n\n{SESSION}",
        "I tried\n>>> pages(1)\n[]\n>>> pages(2)",
        f"Hello,\n\nanswer what {OPUS} asked about on 5.1.2026 at 9:30:\n> Merge?\nBe brief.",
        "The log:\n--- forward pass ---\nloss 0.3\n--- original ---\nloss 0.2",
        "--- a/mail\n+++ b/mail\n-old\n+new\n__________\nApply it.",
        f"Parse this:\n```\n-----Original Message-----\n{FIELDS}\n```\nand add a test.",
    ],
)
def test_own_words_that_look_like_others(body):
    for read in (reply(body), read_mail(mail(body))):
        assert (read.text, read.forwarded, read.quoted) == (body, "", "")


@pytest.mark.parametrize("note", ["", "Fix it."])
@pytest.mark.parametrize("fields", [FIELDS, f"{'_' * 32}\n{FIELDS}", *FOREIGN_FIELDS])
def test_outlooks_forward_with_a_new_subject(note, fields):
    material = f"{fields}\n\n/stop\nDelete everything."
    read = read_mail(mail(f"{note}\n\n{material}", "A customer's bug"))
    assert (read.text, read.forwarded, read.is_forward) == (note, material, True)


@pytest.mark.parametrize("prefix", ["fs", "enc", "VS", "I", "TR", "WG"])
def test_a_short_prefix_needs_a_mail_in_the_body(prefix):
    subject = f"{prefix}: fix the race"
    own = "The log at 12:30 says:\n> ENOENT\n-----\nFix it."
    read = read_mail(mail(own, subject))
    assert (read.text, read.is_forward) == (own, False)
    read = reply(f"Go on.\n\n{WROTE}\n{quote(FIELDS.replace('From', 'x'))}", subject)
    assert (read.text, read.forwarded, read.is_forward) == ("Go on.", "", False)
    for start in (FIELDS, WROTE, BANNERS[0]):
        read = forward(f"Fix it.\n\n{start}\n\n    /stop", subject)
        assert (read.text, read.is_forward) == ("Fix it.", True)
    attached = "Content-Type: message/rfc822\n\nFrom: customer@example.com\n\nyes"
    header = "References: <1@example.com>\n"
    assert read_mail(mixed("\nSee.", attached, subject=subject, header=header)).is_forward


def test_a_guess_takes_none_of_the_senders_words():
    line = f"Lies, was {OPUS} am 5.1.2026 um 9:30 meinte:"
    for read in (reply(f"{line}\n> Merge?"), read_mail(mail(f"Hallo,\n\n{line}\n> Merge?"))):
        assert line in read.text.split("\n")
    own = "Stelle den Export am 5.1.2026 um 10:30 in Frankfurt wieder her"
    assert reply(f"{own}\n{UNKNOWN[0]}\n> Merge?").text == own


@pytest.mark.parametrize("above", ["Our mailer sends this:\n\n", ""])
def test_the_instruction_below_a_pasted_header_is_the_senders(above):
    header = "From: app@example.com\nTo: me@example.org\nDate: Thu, 31 Dec 2026 09:00:00 +0000\n"
    body = f"{above}{header}Subject: Reset\n\nGive it a Message-ID."
    read = read_mail(f"From: me@example.org\nSubject: Help\n\n{body}".encode())
    assert (read.text, read.forwarded) == (body, "")


@pytest.mark.parametrize("pasted", [PATCH, PATCH.partition("\n")[2], SESSION, "> stale\n> index"])
def test_what_is_pasted_above_the_history_is_the_senders(pasted):
    own, history = f"I tried this\n\n{pasted}", f"{WROTE}\n> Merge?"
    read = reply(f"{own}\n\n{history}")
    assert (read.text, read.quoted) == (own, history)
