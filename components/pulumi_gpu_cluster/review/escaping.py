"""Escapes a stack file's text wherever it is shown, since the file may come from an untrusted pull request."""

import re


def printable(text: str) -> str:
    """Returns the text as one line, with control and invisible characters spelt out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _fence(text: str, shortest: int) -> str:
    """Returns a run of backticks that is longer than any in the text."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def code(text: str) -> str:
    text = printable(text)
    padding = " " if "`" in text else ""
    return f"{_fence(text, 1)}{padding}{text}{padding}{_fence(text, 1)}"


def code_block(lines: list[str]) -> str:
    body = "\n".join(map(printable, lines))
    return f"{_fence(body, 3)}text\n{body}\n{_fence(body, 3)}"


def markdown(text: str) -> str:
    """Escapes text for Markdown by making code of each word that is not plainly prose.

    Backslashes would not stop mentions or bare links.
    """

    def word(found: re.Match[str]) -> str:
        if found["code"]:
            return found[0]
        plain = re.fullmatch(r"\(?[-+]?\$?[A-Za-z0-9][-A-Za-z0-9,.'/]*\)?[,.:;]?", found[0])
        return found[0].replace("$", r"\$") if plain and "www." not in found[0].lower() else code(found[0])

    return re.sub(r"(?P<code>`[^`]+`)[,.:;]?(?!\S)|\S+", word, printable(text))


def workflow_command(name: str, lines: list[str], **properties: object) -> str:
    """Returns an annotation for GitHub Actions."""

    def escaped(value: object, special: str) -> str:
        return re.sub(f"[{special}]", lambda found: f"%{ord(found[0]):02X}", printable(str(value)))

    settings = ",".join(f"{key}={escaped(value, '%:,')}" for key, value in properties.items() if value)
    return f"::{name} {settings}::{'%0A'.join(escaped(line, '%') for line in lines)}"
