"""What a column's heading says that it holds, in English and the larger languages."""

import re
import unicodedata

PEOPLE = (
    "customer|cust|client|user|patient|person|employee|emp|member|student|passenger|participant|contact"
    "|owner|guest|visitor|buyer|seller|donor|driver|rider|tenant|resident|applicant|candidate|subscriber|respondent"
    "|(card|policy|account) ?holder|recipient|sender|payee|payer|borrower|beneficiary|staff|worker|pupil|teacher"
    "|doctor|physician|nurse|author|manager|supervisor|assignee|sales ?(person|man|rep)|rep|agent"
    "|cashier|clerk|surgeon|dentist|therapist|technician|instructor|coach|inspector|reviewer|waiter|player"
    "|kunde|kunden|kundin|gast|mitarbeiter|personal|mitglieds?|patienten|benutzer|nutzer|ansprechpartner|empfanger|arzt"
    "|inhaber|employe|salarie|utilisateur|membre|titulaire|destinataire|medecin|eleve"
    "|cliente|usuario|paciente|empleado|socio|huesped|alumno|titular|vendedor|funcionario|hospede"
    "|utente|paziente|dipendente|ospite|klant|medewerker|gebruiker|klient|pacjent|pracownik|kund|musteri"
    "|клиента?|пациента?|сотрудника?|пользовател[ья]|客户|顾客|用户|患者|员工|顧客|会員|고객"
)
#: These have keys as people do, though the word alone need not head a column of people.
KEYED = "subject|account|household|pat|national|tax|voter|citizen|badge|device"
NUMBER = "id|no|nr|num|number|key|code|ref|nummer|numero|codigo|codice|номер|编号|番号|번호"
NAME = "name|nom|nombre|nome|naam|namn|navn|nazwa|имя|фио|姓名|名前|氏名|이름"
RECORDS = "order|invoice|ticket|serial|row|record|case|transaction|booking|card|policy|bestell|rechnungs|auftrags"
#: Words that may come before a heading's last. With these, "days since login" or "type of customer" is something else.
ANY = r"((?!(of|per|at|with|my|since|for|has|is|no|num|number|type|failed|preferred|relationship) )\w+ ){0,3}"
OF = "( (de|del|do|da|du|di|of))?"


def _any_of(*patterns: str) -> re.Pattern[str]:
    """Folding a heading takes its Korean syllables apart, so the patterns' are taken apart too."""
    return re.compile(unicodedata.normalize("NFKD", "|".join(patterns)))


PERSON = _any_of(rf"{ANY}({PEOPLE})", r"\w+ed by|(sold|assigned) (by|to)")
PERSON_NAME = _any_of(
    f".*({PEOPLE}|account) ?({NAME})",
    f"({NAME}){OF} ({PEOPLE})",
    ".*full ?name|(nombre|nome) completo|фио|姓名|氏名",
    "(ship|bill)(ping|ing)? ?(to )?name|(ship|bill) ?to",
)
GIVEN_NAME = _any_of(".*(first|given|middle|fore|nick) ?name", "f ?name|vorname|prenom|voornaam|imie|fornamn")
FAMILY_NAME = _any_of(
    ".*(last|family|maiden|sur) ?name",
    "l ?name|nachname|familienname|nom de famille|apellidos?|cognome|sobrenome",
    "achternaam|nazwisko|efternamn|фамилия",
)
ANY_NAME = _any_of(rf"{ANY}({NAME}|key|url)")
STREET = _any_of(
    f"{ANY}(address|addr|street|adresse|anschrift|strasse|direccion|domicilio|calle|endereco|morada|indirizzo|adres"
    "|straat|ulica|rue|адрес|地址|住所|주소)( ?(line )?[0-9])?",
    r"\w*address ?(line ?)?[0-9]?",
)
POSTCODE = _any_of(f"{ANY}(zip|plz|cap|cep|postleitzahl)", ".*(zip|post|postal) ?code", "(code|codigo) postal")
#: A person's key, or a way to reach them.
PERSON_KEY = _any_of(
    f"{ANY}({PEOPLE}) ?({NUMBER})",
    f"{ANY}({KEYED}) ?(id|no|nr|num|number)",
    rf"(id|codigo|codice|numero|номер){OF} ({PEOPLE})",
    f"{ANY}(login|user ?name|mrn|dni|nif|cpf|bsn|pesel|nino|aadhaar|vin)",
)
CONTACT = _any_of(
    f"{ANY}(e ?mail( address)?|(tele)?phone( no| number)?|mobile( number)?|ssn|passport( no| number)?|iban|tel|fax"
    "|telefon(nummer|o|e)?|correo|credit card|bank account"
    "|(home|work|cell|mobile) ?phone|cell|(card|cc|acct|nhs|licen[cs]e|social security|insurance) ?(no|num|number))"
    "( ?[0-9])?"
)
KEY = _any_of(f"{ANY}(id|uid|uuid|guid|identifier)", "id .*|unnamed 0|ticket|serial", rf"({RECORDS}) ?({NUMBER})")
#: Things and places, whose names may look like people's.
THING = _any_of(
    f"{ANY}(product|item|article|sku|model|make|brand|category|store|shop|branch|city|town|county|district|region|state"
    "|province|country|team|club|colou?r|title|job|department|species|breed|course|film|movie|song|station|airport"
    "|origin|destination|location|place|venue|school|university|hospital|stadium"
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
    """Whether a heading's words match any of these patterns."""
    words = words_of(heading)
    return any(pattern.fullmatch(words) for pattern in patterns)
