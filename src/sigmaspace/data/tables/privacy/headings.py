"""What a column's heading says that it holds, in English and the larger languages."""

import re
import unicodedata

PEOPLE = (
    "customer|cust|client|user|patient|person|employee|emp|member|student|passenger|subject|participant|account|contact"
    "|owner|guest|visitor|buyer|seller|donor|driver|rider|tenant|resident|applicant|candidate|subscriber|respondent"
    "|(card|policy|account) ?holder|recipient|sender|payee|payer|borrower|beneficiary|staff|worker|pupil|teacher|agent"
    "|doctor|physician|nurse|author|manager|supervisor|assignee|sales ?(person|man|rep)|rep|household"
    "|kunde|kunden|kundin|gast|mitarbeiter|personal|mitglieds?|patienten|benutzer|nutzer|ansprechpartner|empfanger|arzt"
    "|inhaber|employe|salarie|utilisateur|membre|titulaire|destinataire|medecin|eleve"
    "|cliente|usuario|paciente|empleado|socio|huesped|alumno|titular|vendedor|funcionario|hospede"
    "|utente|paziente|dipendente|ospite|klant|medewerker|gebruiker|klient|pacjent|pracownik|kund|musteri"
    "|клиента?|пациента?|сотрудника?|пользовател[ья]|客户|顾客|用户|患者|员工|顧客|会員|고객"
)
NUMBER = "id|no|nr|num|number|key|code|ref|nummer|numero|codigo|codice|номер|编号|番号|번호"
NAME = "name|nom|nombre|nome|naam|namn|navn|nazwa|имя|фио|姓名|名前|氏名|이름"
RECORDS = "order|invoice|ticket|serial|row|record|case|transaction|booking|card|policy|bestell|rechnungs|auftrags"
OF = "( (de|del|do|da|du|di|of))?"


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Headings are folded, which takes Korean syllables apart, so the patterns are too."""
    return re.compile(unicodedata.normalize("NFKD", "|".join(patterns)))


PERSON = _any_of(rf"(.* )?({PEOPLE})", "(created|sold|assigned|approved) (by|to)")
PERSON_NAME = _any_of(
    rf".*({PEOPLE}) ?({NAME})", rf"({NAME}){OF} ({PEOPLE})", ".*full ?name", "(nombre|nome) completo|фио|姓名|氏名",
    "(ship|bill)(ping|ing)? ?(to )?name", "(ship|bill) ?to",
)  # fmt: skip
GIVEN_NAME = _any_of(".*(first|given|middle|fore|nick) ?name", "f ?name|vorname|prenom|voornaam|imie|fornamn")
FAMILY_NAME = _any_of(
    ".*(last|family|maiden|sur) ?name", "l ?name|nachname|familienname|nom de famille|apellidos?|cognome|sobrenome",
    "achternaam|nazwisko|efternamn|фамилия",
)  # fmt: skip
ANY_NAME = _any_of(rf"(.* )?({NAME}|key|url)")
STREET = _any_of(
    "(.* )?(address|addr|street|adresse|anschrift|strasse|direccion|domicilio|calle|endereco|morada|indirizzo|adres"
    "|straat|ulica|rue|адрес|地址|住所|주소)( ?(line )?[0-9])?", ".*address ?(line ?)?[0-9]?",
)  # fmt: skip
POSTCODE = _any_of("(.* )?(zip|plz|cap|cep|postleitzahl)", ".*(zip|post|postal) ?code", "(code|codigo) postal")
#: A person's key, or a way to reach them.
PERSON_KEY = _any_of(
    rf"(.* )?({PEOPLE}) ?({NUMBER})", rf"({NUMBER}){OF} ({PEOPLE})", "(.* )?(login|user ?name|mrn|dni|nif|cpf|bsn)"
)
CONTACT = _any_of(
    "(.* )?(e ?mail( address)?|(tele)?phone( no| number)?|mobile( number)?|ssn|passport( no| number)?|iban|tel|fax"
    "|telefon(nummer|o|e)?|correo|credit card|bank account"
    "|(card|cc|acct|nhs|licen[cs]e|social security|insurance) ?(no|num|number))"
)
KEY = _any_of("(.* )?(id|uid|uuid|guid|identifier)", "id .*|unnamed 0|ticket|serial", rf"({RECORDS}) ?({NUMBER})")
#: Things and places, whose names may look like people's.
THING = _any_of(
    "(.* )?(product|item|article|sku|model|make|brand|category|store|shop|branch|city|town|county|district|region|state"
    "|province|country|team|club|colou?r|title|job|department|species|breed|course|film|movie|song|station|airport"
    "|produkt|artikel|stadt|ort|land|produit|ville|pays|producto|ciudad|pais|produto|cidade|prodotto|citta|paese)"
    rf" ?({NAME}|{NUMBER})?"
)


def words_of(heading: str) -> str:
    """PassengerId and passenger_id are both "passenger id". Accents are dropped."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return " ".join(re.findall(r"[^\W_]+", folded(spaced)))


def folded(text: str) -> str:
    """Text in lower case and without accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def says(heading: str, *patterns: re.Pattern[str]) -> bool:
    words = words_of(heading)
    return any(pattern.fullmatch(words) for pattern in patterns)
