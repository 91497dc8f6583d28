"""The words that mail clients put around quotes and forwards, in their languages.

These are regular expressions. A word alone proves nothing: `quotes` and `signature` match them
only as part of a whole line in the format that a client writes.
"""

import re


def _any(words: str) -> str:
    """Join space-separated patterns as alternatives. An underscore stands for a space."""
    choices = "|".join(sorted(words.split(), key=len, reverse=True))
    return f"({choices})".replace("_", " ").replace("(", "(?:").replace("(?:?", "(?")


FORWARD_PREFIX = _any(
    "fwd? doorst i̇lt ilt İlt videresend továbbítás chuyển_tiếp πρθ пересл 転送 转发 轉寄 轉發 "
    "전달 הועבר إعادة_توجيه ส่งต่อ"
)
# People also write these, as in "fs: fix a race".
SHORT_FORWARD_PREFIX = _any("wg tr rv i enc vs vb vl pd redir fs trs")
REPLY_PREFIX = _any(
    "re aw sv r res rif antw odp ynt vá ats απ σχετ отв ответ 返信 回复 答复 回覆 답장 회신 השב رد"
)
# The prefix of Outlook's out-of-office replies.
AUTOMATIC_REPLY = _any(
    "automatic_reply out_of_office_autoreply automatische_antwort abwesenheitsnotiz "
    "réponse_automatique respuesta_automática resposta_autom[áà]tica risposta_automatica "
    "automatisch_antwoord automatisk[t]?_svar autosvar automaattinen_vastaus automaatvastus "
    "automaatne_vastus sjálfvirkt_svar automatyczna_odpowiedź odpowiedź_automatyczna "
    "automatická_odpov(ěď|eď) automatikus_válasz răspuns_automat automatski_odgovor "
    "samodejni_odgovor automātiska?ā?_atbilde automatinis_atsakymas otomatik_yanıt "
    "erantzun_automatikoa ateb_awtomatig автоматический_ответ автоответ автоматична_відповідь "
    "автоматичен_отговор аутоматски_одговор автоматты_жауап αυτόματη_απάντηση "
    "(תשובה_אוטומטית|מענה_אוטומטי) (ال)?رد_(ال)?تلقائي پاسخ_خودکار स्वचालित_उत्तर "
    "(การ)?ตอบกลับ(โดย)?อัตโนมัติ trả_lời_tự_động balasan_otomatis balasan_automatik "
    "jawapan_automatik 自動応答 自動返信 自动答复 自动回复 自動回覆 자동_?회신"
)

# "On DATE, NAME wrote:"
ON = _any(
    "On At Le Am El Il Op Em Den Dne Dňa Dnia W_dniu På Pe În Vào Pada На Στις 在 於 בתאריך في"
)
WROTE = _any(
    r"wrote writes écrit escribió escriure escrit escreveu scritto scris "
    r"(het_volgende_)?geschreven geschrieben schrieben_sie följande napisa[lł]a? pisze napsal "
    r"napísal napisao írta yazdı rašė rakstīja "
    r"написа(ла?)? написав пишет пише έγραψε viết menulis כתב كتب เขียนว่า "
    r"写道 寫道 작성 のメッセージ のメール 書きました लिखा نوشت(ه_است)?"
)
# "On DATE wrote NAME:", in languages that put the verb before the name or the date.
WROTE_FIRST = _any(
    "schrieb schreef skrev kirjoitti kirjutas skrifaði wrote_on ha_escrit_el menulis_di "
    "đã_viết_vào написа_на έγραψε כתב كتب מאת เขียนเมื่อ"
)
ENGLISH = _any("the this that these it and with from about says said [Pp]lease")
QUOTING = _any("Quoting Zitat_von Citando Citeren Citerar Cytowanie Цитирую")

FIELDS = {
    kind: re.compile(_any(labels), re.I)
    for kind, labels in {
        "from": "from von de da van fra från frá od de_la expeditor(ul)? mittente nadawca "
        "lähettäjä saatja šalje feladó kimden gönderen от от_кого отправитель від від_кого από "
        "nuo dari(pada)? từ 差出人 送信者 发件人 寄件者 寄件人 보낸_?사람 מאת من از จาก प्रेषक",
        "date": "date datum fecha data dată dato dátum päivämäärä päiväys tarih tanggal tarikh "
        "ngày дата ημερομηνία 日時 日付 日期 时间 날짜 תאריך التاريخ تاریخ วันที่",
        "sent": "sent gesendet envoyé(_le)? enviad[oa](_el|_em)? inviato verzonden sendt skickat "
        "wysłan[oe] odesláno odoslané elküldve lähetetty trimis gönderildi gönderilen dikirim "
        "terkirim đã_gửi отправлено надіслано στάλθηκε 送信日時 发送时间 寄件日期 傳送時間 "
        "보낸_날짜 נשלח تم_الإرسال",
        "subject": "subject betreff objet sujet asunto assunto assumpte oggetto onderwerp emne "
        "ämne aihe temat předmět predmet naslov tárgy subiect(ul)? konu subjek perihal chủ_đề "
        "tiêu_đề тема θέμα 件名 主题 主旨 제목 נושא (ال)?موضوع",
        "to": "to an à a pour para aan til till do dla adresat komu pre prima către destinatarul "
        "vastaanottaja címzett kime kepada đến tới кому до προς 宛先 收件人 收件者 받는_?사람 "
        "אל إلى به ถึง",
        "other": "b?cc kopie kopi kopia kopio kópia cópia copie(_à)? dw másolat bilgi копия копія "
        "抄送 副本 참조 نسخة reply[-_]to antwort_an répondre_à importance priority attachments "
        "organization message-id wichtigkeit 重要度",
    }.items()
}

# Banners such as "Begin forwarded message" are made of these and nothing else.
FORWARDED = _any(
    r"forwarded fwd weitergeleitete\w* transféré transmis réexpédié reenviado (re)?encaminhada "
    r"inoltrato doorgestuurd videresendt vidarebefordra[dt] välitetty edelleenlähetetty "
    r"p[řr]epos[ií]?lan\w+ przekaz\w+ proslijeđen\w továbbított redirecționat iletil\w+ "
    r"пересыла\w+ пересла\w+ пересила\w+ перенаправлен\w+ переадресован\w+ προωθημέν\w+ "
    r"reenviat diteruskan chuyển_tiếp препратено 転送 转发 轉寄 전달 שהועברה ส่งต่อ "
    r"(ال)?معاد_توجيهها ممرّ?رة"
)
ORIGINAL = _any(
    r"original\w* repl(y|ied) ursprüngliche antwort d['’]origine oorspronkelijk origineel "
    r"oprindelig opprinnelig ursprungligt alkuperäinen původní pôvodná oryginalna eredeti orijinal "
    r"asli asal gốc исходное оригинално 元の オリジナル 原始 原 回复 원본 מקורית الأصلي[َّ]*ة ต้นฉบับ"
)
MESSAGE = _any(
    r"messages? msg e?-?mail nachricht mensaje mensagem messaggio bericht besked meddelelse "
    r"melding meddelande mejl viesti z?práv[ay] správ[ay] wiadomoś\w+ poruk[au] levél üzenet "
    r"mesaj(ul)? ileti сообщени[ея] повідомлення листа μήνυμα\w* "
    r"missatge pesan mesej thư tin_nhắn писмо メッセージ メール 邮件 郵件 메시지 메일 "
    r"הודעה (ال)?رسالة ข้อความ"
)
FILLER = _any(
    "begin start anfang der début du inicio início del da inizio på alkaa začátek začiatok "
    "początek treść započni kezdete începe başlangıcı начало початок що "
    "mulai awal yang bắt_đầu đã được بداية ที่ された 下面是被 的 开始 開始 된 시작"
)

# Signatures: sign-offs, the lines that clients append, and legal disclaimers.
SIGN_OFF = _any(
    r"(best_|kind_|warm_)?regards best(_wishes)? cheers sincerely cordialement saludos "
    r"(viele|beste|mit_freundlichen)_grüßen?"
)
_DEVICE = "(iPhone|iPad|Android|Galaxy|Samsung|Outlook|Gmail|BlueMail|Superhuman)"
# A product's name: words with a capital or a digit, and the few others that such names have.
_PRODUCT = (
    r"(,?_((?-i:[A-Z0-9]|i[A-Z])[\w&.+®™-]*|(smart|cell)?phone|tablet|mobile|device|for|on|an?"
    r"|secure|e-?mail|mail|app|téléphone|teléfono|móvil|celular|appareil|gerät)){0,6}\.?"
)
_APPENDED = _any(
    rf"sent_(from|with|via)_(my|mail|outlook|yahoo|proton|the_samsung){_PRODUCT} "
    rf"sent_(from|via)_{_DEVICE}(_mobile)? "
    rf"(get|obtener|obter|scarica|télécharger)_{_DEVICE}_(for|para|per|pour)_(iOS|Android|Mac) "
    rf"{_DEVICE}_(for|für)_\w+_(を取得|beziehen|herunterladen) von_meinem\b.{{1,30}}_gesendet "
    rf"(gesendet_(von|mit)|envoyé_à_partir_de|enviado_desde)_{_DEVICE}(_(für|pour|para)_\w+)? "
    rf"envoyé_(de|depuis)_mon{_PRODUCT} enviado_(desde_mi|do_meu){_PRODUCT} inviato_da_\w+ "
    r"verstuurd_vanaf_mijn_\w+ (sendt_fra|skickat_från)_min_\w+ \w+から送信 "
    rf"(发自我的|從我的|отправлено_с_|надіслано_з_|wysłane_z_|lähetetty_){_DEVICE}[\w']{{0,4}} "
    rf"나의_{_DEVICE}에서_보냄"
)
APPENDED = rf"{_APPENDED}(?: ?<https?://\S+>)?"
DISCLAIMER = _any(
    r"confidential\w*_notice disclaimer the_information_(contained_)?in_this "
    r"this_(e-?mail|message|communication)\b.{0,120}(confidential|intended|viruses|scanned)"
)
