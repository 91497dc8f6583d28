"""What is known of each provider: its servers, its login and its quirks.

These come from providers' help pages, Thunderbird's and Delta Chat's provider databases, and users'
reports. None was tried on a live account.
"""

from dataclasses import dataclass
from fnmatch import fnmatch

MB = 1000 * 1000


@dataclass(frozen=True)
class Preset:
    title: str
    login_help: str  # how to get what the login needs
    imap: str | None = None
    smtp: str | None = None
    domains: tuple[str, ...] = ()  # patterns for the domains of its own addresses
    mx: tuple[str, ...] = ()  # patterns for the MX hosts of its customers' domains
    authority: str | None = None  # where to sign in, if it takes OAuth and no password
    max_size: int | None = None  # on the wire; its servers may advertise more than they deliver
    aliases: str | None = "plus"  # the default of mailbox.aliases; None if it is not known
    short_login: bool = False  # IMAP wants the local part alone
    local_login: bool = False  # both IMAP and SMTP want the local part alone
    alias_in_from: bool = False  # it drops Reply-To, and keeps a plus tag in From
    saves_sent: bool = False  # it copies mail sent by SMTP into Sent
    tag_folders: bool = False  # it may file mail in the folder named by the plus tag
    verdict_ids: tuple[str, ...] = ()  # its authserv-ids, if it alters signed mail in storage
    drops_repeats: bool = False  # it does not send a mail that reads like a recent one
    reorders: bool = False  # it reorders header fields, so position proves nothing
    refusals: tuple[tuple[str, str], ...] = ()  # words in a refused login's reply, and what to do

    def advice_on(self, reply: str) -> str | None:
        return next((advice for words, advice in self.refusals if words in reply), None)


_MICROSOFT_HELP = (
    "Microsoft takes no password. Register an application at https://entra.microsoft.com, with the "
    "platform Mobile and desktop applications and the redirect URI http://localhost. Its id is "
    "the oauth_client_id."
)
_SMTP_OFF = "SmtpClientAuthentication is disabled"
_IMAP_OFF = (
    "authenticated but not connected",
    "IMAP is turned off for this mailbox, or you signed in as another account.",
)
_YAHOO_HELP = "Make an app password on the account's security page."
_GMX_HELP = (
    "Allow POP3 and IMAP in the account's mail settings. Use the account's password, or an app "
    "password if it has two-step login."
)
_ZOHO_HELP = (
    "Turn on IMAP Access under Settings, Mail Accounts; newer free accounts lack it. Use the "
    "account's password, or an app password if it has two-step login."
)
_MICROSOFT_IDS = ("", "mx.microsoft.com")

PRESETS = {
    "generic": Preset(
        "Another provider",
        "Use the mailbox's password, or an app password if the account has two-step login.",
        aliases=None,
        tag_folders=True,
    ),
    "gmail": Preset(
        "Gmail or Google Workspace",
        "Turn on 2-Step Verification, then make an app password at "
        "https://myaccount.google.com/apppasswords.",
        "imaps://imap.gmail.com:993",
        "smtps://smtp.gmail.com:465",
        domains=("gmail.com", "googlemail.com"),
        mx=("*.google.com", "*.googlemail.com"),
        max_size=25 * MB,
        saves_sent=True,
    ),
    "outlook": Preset(
        "Outlook.com",
        f"{_MICROSOFT_HELP} A personal account can register one only in a directory, which comes "
        "with an Azure sign-up. Do not make a new Outlook.com account for this: Microsoft may "
        "refuse it SMTP.",
        "imaps://outlook.office365.com:993",
        "smtp://smtp-mail.outlook.com:587",
        domains=(
            *(f"{n}.{end}" for n in ("outlook", "hotmail", "live") for end in ("??", "co*.??")),
            *("outlook.com", "hotmail.com", "live.com", "msn.com"),
        ),
        mx=("*.olc.protection.outlook.com",),
        authority="https://login.microsoftonline.com/consumers",
        max_size=25 * MB,
        saves_sent=True,
        verdict_ids=_MICROSOFT_IDS,
        refusals=(
            _IMAP_OFF,
            (
                _SMTP_OFF,
                "Microsoft refuses SMTP to some Outlook.com accounts, mostly new ones, and no "
                "setting is known to change that. Use an older account, or another provider.",
            ),
        ),
    ),
    "microsoft365": Preset(
        "Microsoft 365",
        f"{_MICROSOFT_HELP} An administrator must allow IMAP and SMTP AUTH for the mailbox.",
        "imaps://outlook.office365.com:993",
        "smtp://smtp.office365.com:587",
        domains=("*.onmicrosoft.com",),
        mx=("*.mail.protection.outlook.com", "*.mx.microsoft"),
        authority="https://login.microsoftonline.com/organizations",
        max_size=35 * MB,
        saves_sent=True,
        verdict_ids=_MICROSOFT_IDS,
        refusals=(
            _IMAP_OFF,
            (
                _SMTP_OFF,
                "An administrator must turn on Authenticated SMTP for this mailbox: see "
                "https://aka.ms/smtp_auth_disabled.",
            ),
        ),
    ),
    "fastmail": Preset(
        "Fastmail",
        "Make an app password for IMAP and SMTP under Settings, Privacy & Security. "
        "If the address is an alias, set user to the account's main login.",
        "imaps://imap.fastmail.com:993",
        "smtps://smtp.fastmail.com:465",
        domains=("fastmail.com", "fastmail.fm"),
        mx=("*.messagingengine.com",),
        max_size=70 * MB,
        tag_folders=True,
    ),
    "icloud": Preset(
        "iCloud Mail",
        "Make an app-specific password at https://account.apple.com, under Sign-In and Security. "
        "With a custom domain, the login (user) is the account's primary iCloud address.",
        "imaps://imap.mail.me.com:993",
        "smtp://smtp.mail.me.com:587",
        domains=("icloud.com", "me.com", "mac.com"),
        mx=("*.mail.icloud.com",),
        max_size=20 * MB,
        short_login=True,
    ),
    "proton": Preset(
        "Proton Mail Bridge",
        "Use the password that Bridge shows for the account. Export Bridge's TLS certificate "
        "from its advanced settings, and set ca_file to that cert.pem.",
        "imap://127.0.0.1:1143",
        "smtp://127.0.0.1:1025",
        domains=("proton.me", "protonmail.com", "protonmail.ch", "pm.me"),
        mx=("*.protonmail.ch",),
        max_size=25 * MB,
        alias_in_from=True,
        saves_sent=True,
        verdict_ids=("*.protonmail.ch",),
        drops_repeats=True,
        reorders=True,
    ),
    "yahoo": Preset(
        "Yahoo Mail",
        _YAHOO_HELP,
        "imaps://imap.mail.yahoo.com:993",
        "smtps://smtp.mail.yahoo.com:465",
        domains=(
            *("yahoo.com", "ymail.com", "rocketmail.com"),
            *("yahoo.??", "yahoo.com.??", "yahoo.co.uk", "yahoo.co.nz"),  # yahoo.co.jp is another
        ),
        mx=("*.am0.yahoodns.net",),
        aliases="none",
    ),
    "aol": Preset(
        "AOL Mail",
        _YAHOO_HELP,
        "imaps://imap.aol.com:993",
        "smtps://smtp.aol.com:465",
        domains=("aol.com", "aim.com"),
        mx=("*.gm0.yahoodns.net",),
        aliases="none",
    ),
    "gmx": Preset(
        "GMX",
        _GMX_HELP,
        "imaps://imap.gmx.net:993",
        "smtps://mail.gmx.net:465",
        domains=tuple(
            f"gmx.{end}" for end in ("net", "de", "at", "ch", "eu", "org", "info", "biz")
        ),
        aliases="none",
    ),
    "gmx.com": Preset(
        "GMX.com",
        _GMX_HELP,
        "imaps://imap.gmx.com:993",
        "smtps://mail.gmx.com:465",
        domains=tuple(f"gmx.{end}" for end in ("com", "us", "co.uk", "fr", "es", "it", "ca")),
        aliases="none",
    ),
    "web.de": Preset(
        "WEB.DE",
        f"{_GMX_HELP} Turn off its three-way spam protection, which keeps a new sender's mail out "
        "of the inbox.",
        "imaps://imap.web.de:993",
        "smtps://smtp.web.de:465",
        domains=("web.de", "email.de"),
        local_login=True,
        aliases="none",
    ),
    "zoho": Preset(
        "Zoho Mail",
        _ZOHO_HELP,
        "imaps://imap.zoho.com:993",
        "smtps://smtp.zoho.com:465",
        domains=("zoho.com", "zohomail.com"),
        aliases=None,
        tag_folders=True,
    ),
    "zoho.eu": Preset(
        "Zoho Mail in Europe",
        _ZOHO_HELP,
        "imaps://imap.zoho.eu:993",
        "smtps://smtp.zoho.eu:465",
        domains=("zohomail.eu",),
        aliases=None,
        tag_folders=True,
    ),
}


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch(name.lower(), pattern) for pattern in patterns)


def provider_of(address: str, mx: str = "") -> str:
    """The provider that an address suggests, or else its domain's MX host."""
    domain, mx = address.rpartition("@")[2], mx.rstrip(".")
    found = (n for n, p in PRESETS.items() if matches(domain, p.domains) or matches(mx, p.mx))
    return next(found, "generic")
