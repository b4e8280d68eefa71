"""The service over HTTP: who may do what, what a student sees, and the limits."""

import base64
import hashlib
import html
import http.client
import io
import os
import random
import re
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest

from grader.service.app import ROUTES
from tests.classes import SIX, write_zip
from tests.forks import run_forked
from tests.service.serving import (
    PUBLICLY_RIGHT,
    RIGHT,
    invite,
    make_course,
    released,
    serving,
    until,
)

UPLOADS = "/api/assignments/sums/submissions"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"))
    spec = course / "assignments/sums/assignment.toml"
    spec.write_text("max_attempts = 5\n" + spec.read_text("utf-8"), "utf-8")
    with serving(course) as served:
        yield served


@contextmanager
def signed_in(service, token, **headers):
    """A client with a cookie, and the key that its forms must carry."""
    with httpx.Client(base_url=service.url, trust_env=False, headers=headers) as client:
        joined = client.post("/join", data={"link": token, "form_key": key(client.get("/join"))})
        assert joined.status_code == 303
        yield client, key(client.get("/"))


def key(page):
    return re.search(r'name="form_key" value="(\w+)"', page.text)[1]


# The status for nobody, another student, the submission's owner and staff. A POST is empty.
ACCESS = {
    "GET /health": (200, 200, 200, 200),
    "GET /static/{file}": (200, 200, 200, 200),
    "GET /join": (200, 200, 200, 200),
    "POST /join": (403, 403, 403, 403),
    "POST /leave": (401, 303, 303, 303),
    "GET /": (303, 200, 200, 200),
    "GET /assignments/{assignment}": (303, 200, 200, 403),
    "GET /assignments/{assignment}/handout.zip": (303, 200, 200, 200),
    "POST /assignments/{assignment}/submissions": (401, 400, 400, 403),
    "GET /submissions/{submission}": (303, 404, 200, 200),
    "POST /submissions/{submission}/again": (401, 404, 409, 403),
    "GET /submissions/{submission}/files/{position}": (303, 404, 200, 200),
    "GET /submissions/{submission}/executed.ipynb": (303, 403, 403, 200),
    "GET /api/assignments": (401, 200, 200, 200),
    "POST /api/assignments/{assignment}/submissions": (401, 400, 400, 403),
    "GET /api/submissions/{submission}": (401, 404, 200, 200),
    "GET /staff/{assignment}": (303, 403, 403, 200),
    "GET /staff/{assignment}/student": (303, 403, 403, 200),
    "GET /staff/{assignment}/manage": (303, 403, 403, 200),
    "POST /staff/{assignment}/extend": (401, 403, 403, 400),
    "POST /staff/{assignment}/regrade": (401, 403, 403, 303),
    "POST /staff/{assignment}/release": (401, 403, 403, 400),
    "GET /staff/{assignment}/mark/{exercise}": (303, 403, 403, 200),
    "POST /staff/{assignment}/mark/{exercise}": (401, 403, 403, 400),
    "GET /staff/{assignment}/mark/{exercise}/comments": (303, 403, 403, 200),
    "POST /staff/{assignment}/mark/{exercise}/comments": (401, 403, 403, 409),
    "GET /staff/{assignment}/feedback.zip": (303, 403, 403, 404),
    "POST /staff/{assignment}/import": (401, 403, 403, 400),
    "POST /staff/{assignment}/sheet": (401, 403, 403, 400),
    "GET /staff/{assignment}/export/{file}": (303, 403, 403, 200),
    "GET /scores": (303, 200, 200, 403),
    "GET /assignments/{assignment}/task": (303, 200, 200, 200),
    "GET /assignments/{assignment}/group": (303, 200, 200, 403),
    "POST /assignments/{assignment}/group": (401, 400, 400, 403),
    "GET /assignments/{assignment}/regrade": (303, 200, 200, 403),
    "POST /assignments/{assignment}/regrade": (401, 404, 404, 403),
    "GET /course/totals": (303, 403, 403, 200),
    "GET /course/totals.csv": (303, 403, 403, 200),
    "GET /course/history": (303, 403, 403, 200),
    "POST /course/undo": (401, 403, 403, 400),
    "GET /course/requests": (303, 403, 403, 200),
    "POST /staff/{assignment}/reply": (401, 403, 403, 404),
    "GET /course/people": (303, 403, 403, 200),
    "GET /course/person": (303, 403, 403, 200),
    "POST /course/roster": (401, 403, 403, 400),
    "POST /course/add": (401, 403, 403, 400),
    "POST /course/drop": (401, 403, 403, 400),
    "POST /course/join": (401, 403, 403, 400),
    "GET /course/links": (303, 403, 403, 200),
    "POST /course/links": (401, 403, 403, 400),
    "POST /course/revoke": (401, 403, 403, 400),
    "POST /course/mail": (401, 403, 403, 400),
    "GET /staff/{assignment}/dates": (303, 403, 403, 200),
    "POST /staff/{assignment}/open": (401, 403, 403, 400),
    "POST /staff/{assignment}/deadline": (401, 403, 403, 400),
    "GET /staff/{assignment}/files": (303, 403, 403, 200),
    "GET /staff/{assignment}/waiting": (303, 403, 403, 404),
    "POST /staff/{assignment}/assign": (401, 403, 403, 404),
    "POST /staff/{assignment}/discard": (401, 403, 403, 404),
    "POST /staff/{assignment}/accept": (401, 403, 403, 400),
    "POST /staff/{assignment}/choose": (401, 403, 403, 404),
    "POST /staff/{assignment}/grant": (401, 403, 403, 400),
    "GET /staff/{assignment}/groups": (303, 403, 403, 200),
    "POST /staff/{assignment}/groups": (401, 403, 403, 400),
    "GET /staff/{assignment}/similar": (303, 403, 403, 200),
}


def test_every_route_admits_only_whom_it_should(service):
    submission = service.hand_in("s01", RIGHT)
    found = {}
    for route in ROUTES:
        service.grades()
        file = "style.css" if "static" in route.path else "grades.csv"
        path = route.path.format(
            assignment="sums", submission=submission, exercise="why", file=file, position=0
        )
        answers = []
        for who in (None, "s02", "s01", "Ann"):
            service.http.cookies.clear()
            answers.append(service.ask(who, route.method, f"{path}?student=s01"))
        found[f"{route.method} {route.path}"] = tuple(each.status_code for each in answers)
        assert "s01" not in answers[1].text.replace("student=s01", "")
        for answer in answers:
            assert "default-src 'none'" in answer.headers["content-security-policy"]
            assert answer.headers["referrer-policy"] == "no-referrer"
    assert found == ACCESS


def test_staff_download_an_attempt_as_an_executed_notebook(service):
    submission = service.hand_in("s01", "print('hello')\n" + RIGHT)
    service.grades()
    link = f"/submissions/{submission}/executed.ipynb"
    assert link in service.get("Ann", f"/submissions/{submission}").text
    assert link not in service.get("s01", f"/submissions/{submission}").text
    assert service.get("Ann", link).json()["cells"][0]["outputs"][0]["text"] == "hello\n"


def test_syntax_from_a_newer_python_is_explained_and_is_nobodys_mistake(service):
    submission = service.hand_in("s19", RIGHT.replace("def double(", "def double[T]("))
    is_old = sys.version_info < (3, 12)
    assert ("Python 3.12" in "".join(service.result("s19", submission)["notes"])) == is_old
    assert service.grades()["s19"]["score"] == (None if is_old else 10)
    assert "did not take effect" not in service.get("Ann", "/staff/sums?lang=en").text


def test_an_upload_gets_a_receipt_and_public_results(service):
    submission = service.hand_in("s03", SIX, "C:\\숙제\\과제.py")
    result = service.get(
        "s03", f"/api/submissions/{service.result('s03', submission)['id']}?lang=ko"
    )
    result = result.json()
    assert result["receipt"]["sha256"] == hashlib.sha256(SIX.encode()).hexdigest()
    assert result["receipt"]["files"] == ["과제.py"]
    assert result["exercises"]["why"]["title"] == "이유"
    outcomes = {id: [c["outcome"] for c in e["checks"]] for id, e in result["exercises"].items()}
    assert outcomes == {"double": ["passed"], "half": ["missing"], "why": []}
    assert service.get("s03", f"/submissions/{submission}/files/0").text == SIX


def test_hidden_tests_and_marks_change_nothing_that_a_student_sees_until_release(service):
    def everything(who, content):
        submission = service.hand_in(who, content)
        service.result(who, submission)
        paths = ["/", "/assignments/sums", "/api/assignments"]
        paths += [f"{prefix}/submissions/{submission}" for prefix in ("", "/api")]
        text = "".join(service.get(who, path).text for path in paths).replace(who, "")
        text = re.sub(r'(?s)<section class="listing.*?</section>', "", text)
        return submission, re.sub(r"[0-9a-f]{32,}|[\d-]{10}[ T][\d:]{8}", "", text)

    service.staff("mark/half", student="s05", seen="0", score="1", comment="A private remark")
    _, right = everything("s04", RIGHT)
    submission, wrong = everything("s05", PUBLICLY_RIGHT)
    # Text that UTF-8 cannot hold must not stop the storing of a grade, which everyone would see.
    raises = "if x > 99:\n        raise ValueError(chr(0xD800))\n    return 2 * x"
    _, odd = everything("s18", RIGHT.replace("return 2 * x", raises))
    assert service.grades()["s18"]["status"] == "graded"
    assert right == wrong == odd
    assert "Large numbers" not in wrong
    with released(service):
        page = service.get("s05", f"/submissions/{submission}").text
        assert "Large numbers" in page and "A private remark" in page
        assert "7351" not in page + str(service.status("s05", submission))
        assert service.status("s05", submission)["score"] == service.grades()["s05"]["score"] < 7
    assert "score" not in service.status("s05", submission)


def test_feedback_cannot_be_turned_into_a_better_grade_unnoticed(service):
    early = service.hand_in("s07", PUBLICLY_RIGHT)
    service.staff("extend", student="s07", until="3 days")
    with released(service):
        refused = service.upload("s06", RIGHT)
        assert refused.status_code == 403 and "grades are out" in refused.json()["error"]
        assert "score" not in service.result("s07", early)
        late = service.hand_in("s07", RIGHT)
        assert "score" not in service.result("s07", late)
        service.staff("extend", student="s07", clear="yes")
        assert service.result("s07", late)["score"] == 10
    assert "after the grades were released" in service.grades()["s07"]["attention"][0]


def test_the_attempt_limit_holds_under_parallel_uploads(service):
    with ThreadPoolExecutor(12) as threads:
        answers = list(threads.map(lambda _: service.upload("s08", SIX), range(12)))
    assert sorted(each.status_code for each in answers) == [202] * 5 + [429] * 7
    assert "all your attempts (5)" in service.upload("s08", SIX).json()["error"]


def test_a_refused_file_costs_no_attempt(service):
    assert service.upload("s09", b"").status_code == 400
    assert service.upload("s09", b"#" * 1_000_001).status_code == 413
    two = [("file", ("a.py", SIX)), ("file", ("b.py", SIX))]
    assert service.ask("s09", "POST", UPLOADS, files=two).status_code == 400
    handout = service.get("s09", "/assignments/sums/handout.zip").content
    starters = zipfile.ZipFile(io.BytesIO(handout))
    blank = '{"cells": [{"cell_type": "code", "source": " "}], "nbformat": 4}'
    without_work = {
        **{name: (starters.read(name), "none of your work") for name in starters.namelist()},
        "sums.zip": (handout, "none of your work"),
        "hw.py": (b"%PDF-1.7", "a PDF"),
        "new.ipynb": (blank, "is empty"),
        "cut.ipynb": (blank[:40], "cut off"),
        "cut.zip": (handout[:900], "damaged"),
    }
    for name, (content, cause) in without_work.items():
        refused = service.upload("s09", content, name)
        assert refused.status_code == 400 and cause in refused.json()["error"], name
    assert service.get("s09", "/api/assignments").json()["assignments"][0]["attempts_left"] == 5
    service.hand_in("s09", starters.read("sums_en.py") + SIX.encode())


@pytest.mark.parametrize(
    ("who", "path", "status"), [("s09", UPLOADS, 413), (None, UPLOADS, 401), (None, "/join", 413)]
)
def test_a_large_body_is_refused_before_it_has_all_been_sent(service, who, path, status):
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    headers |= {"Authorization": f"Bearer {service.tokens[who]}"} if who else {}
    chunk = b"a=" + b"b" * 39_997 + b"&"
    for framing, body in [
        ({"Content-Length": str(10**10)}, b""),
        ({"Transfer-Encoding": "chunked"}, b"%x\r\n%s\r\n" % (len(chunk), chunk) * 50),
    ]:
        with closing(http.client.HTTPConnection(service.url[7:], timeout=20)) as connection:
            connection.request("POST", path, headers=headers | framing)
            connection.send(body)
            assert connection.getresponse().status == status


def test_no_mangled_upload_breaks_the_service(service):
    chance = random.Random(7)
    whole = (
        b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.py"\r\n\r\n\r\n--b--\r\n'
    )
    for _ in range(60):
        body = bytearray(whole[: chance.randrange(20, 200)])
        body[chance.randrange(len(body))] = chance.randrange(256)
        kind = chance.choice(["; boundary=b", "; boundary=b; charset=nonsense", ""])
        headers = {"Content-Type": f"multipart/form-data{kind}"}
        assert service.ask("s10", "POST", UPLOADS, headers, content=bytes(body)).status_code == 400


def test_an_upload_that_is_cut_short_is_not_taken(service):
    body = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.py"\r\n\r\nx = 1'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    assert service.ask("s10", "POST", UPLOADS, headers, content=body).status_code == 400


def test_a_form_from_another_site_changes_nothing(service):
    with signed_in(service, service.tokens["s11"]) as (client, form_key):
        upload = {"url": "/assignments/sums/submissions", "files": {"file": ("a.py", SIX)}}
        foreign = {"Sec-Fetch-Site": "cross-site"}
        assert client.post(**upload).status_code == 403
        assert client.post(**upload, data={"form_key": "0" * 64}).status_code == 403
        assert (
            client.post(**upload, data={"form_key": form_key}, headers=foreign).status_code == 403
        )
        assert service.grades()["s11"]["status"] == "not_submitted"
        assert client.post(**upload, data={"form_key": form_key}).status_code == 303


def test_cookies_are_guarded_and_secure_behind_https(service):
    service.http.cookies.clear()
    cookie = service.ask(None, "GET", "/join", {"X-Forwarded-Proto": "https"}).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(cookie.split("; "))


def test_signing_out_ends_the_cookie_itself(service):
    with signed_in(service, service.link("s12")) as (client, form_key):
        client.post("/leave", data={"form_key": form_key})
        assert client.cookies and client.get("/api/assignments").status_code == 401


def test_links_last_until_they_are_replaced_or_revoked(service):
    def works(token):
        bearer = {"Authorization": f"Bearer {token}"}
        return service.ask(None, "GET", "/api/assignments", bearer).status_code == 200

    first, again = service.tokens["s13"], ("roster.csv", "--only", "s13")
    run = run_forked("invite", *again, "--url", "https://example.edu/ai/", cwd=service.course)
    header, row = run.stdout.splitlines()
    _, second, link = row.split(",")
    assert (header, link) == ("id,token,link", f"https://example.edu/ai/join#{second}")
    assert "still work" in run.stderr and works(first) and works(second)
    third = invite(service.course, *again, "--replace")["s13"]
    assert [works(each) for each in (first, second, third)] == [False, False, True]
    with signed_in(service, third) as (client, _):
        assert run_forked("invite", "--revoke", "s13", cwd=service.course).returncode == 0
        assert client.get("/api/assignments").status_code == 401 and not works(third)
        secrets = [first, second, third, *client.cookies.values()]
    stored = [*service.course.glob("gradebook.db*"), service.course / "service.log"]
    assert not any(each.encode() in path.read_bytes() for path in stored for each in secrets)


def test_a_mark_is_never_overwritten_unawares(service):
    service.result("s14", service.hand_in("s14", RIGHT))
    mark = {"student": "s14", "seen": "0"}
    assert service.staff("mark/why", **mark, criteria="0", comment="No example").status_code == 303
    path = "/staff/sums/mark/why"
    slip = service.ask("Bo", "POST", path, data=mark | {"score": "9", "comment": "Mine"})
    assert slip.status_code == 400 and 'name="seen" value="0"' in slip.text and "Mine" in slip.text
    clash = service.ask("Bo", "POST", path, data=mark | {"score": "1,5", "comment": "Mine"})
    assert clash.status_code == 409
    assert service.grades()["s14"]["exercises"]["why"]["score"] == 3
    assert service.staff("regrade").status_code == 303
    assert service.grades()["s14"]["score"] == 13


def test_an_lms_download_goes_in_and_its_sheet_comes_back(service, tmp_path):
    download = write_zip(tmp_path / "all.zip", {"s15.py": SIX, "s16_hw.py": SIX, "who.py": SIX})
    files = {"file": ("all.zip", download.read_bytes())}
    assert "who.py" in service.ask("Ann", "POST", "/staff/sums/import", files=files).text
    assert [service.grades()[each]["score"] for each in ("s15", "s16")] == [6, 6]
    assert "who" not in service.grades() and "who.py" in service.get("Ann", "/staff/sums").text
    assert run_forked("assign", "sums", "who.py", "s23", cwd=service.course).returncode == 0
    assert service.grades()["s23"]["score"] == 6
    files = {"file": ("sheet.csv", "id,Sums\ns15,\ns24,\n")}
    page = service.ask("Ann", "POST", "/staff/sums/sheet", files=files).text
    address = html.unescape(re.search(r'href="data:text/csv;base64,(.*?)"', page)[1])
    assert re.fullmatch(rb"id,Sums\ns15,6(\.0+)?\ns24,\n", base64.b64decode(address))
    own = write_zip(tmp_path / "kim.zip", {"neuron.py": SIX, "xor.py": SIX})
    files = {"file": ("kim.zip", own.read_bytes())}
    assert "taken for a class" in service.ask("Ann", "POST", "/staff/sums/import", files=files).text
    assert run_forked("undo", cwd=service.course).returncode == 0
    files = {"file": ("all.zip", SIX), "roster": ("people.csv", "colour\nred\n")}
    refused = service.ask("Ann", "POST", "/staff/sums/import", files=files)
    assert refused.json()["error"].startswith("people.csv has no column")


def test_the_handouts_checker_hands_in(service, tmp_path):
    handout = service.get("s17", "/assignments/sums/handout.zip").content
    zipfile.ZipFile(io.BytesIO(handout)).extractall(tmp_path)

    def submit(content):
        (tmp_path / "mine.py").write_text(content)
        return subprocess.run(
            [sys.executable, "check_sums.py", "submit", "mine.py", "--lang", "en"],
            cwd=tmp_path,
            env=os.environ | {"GRADER_LINK": service.link("s17"), "no_proxy": "*"},
            capture_output=True,
            text=True,
            timeout=60,
        ).stdout

    said = submit(SIX)
    assert hashlib.sha256(SIX.encode()).hexdigest() in said and "halves" in said
    assert "over 1 MB" in submit("#" * 20_000_000)


def test_the_class_page_is_not_sent_again_unchanged(service):
    def is_unchanged():
        version = re.search(r'data-version="(\w+)"', service.get("Ann", "/staff/sums").text)[1]
        return service.get("Ann", f"/staff/sums?unless={version}").status_code == 204

    until(is_unchanged)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", "--port", "0"], "already being served"),
        (["serve", "--backup", "gradebook.db"], "is taken"),
        (["invite"], "Give a ROSTER"),
        (["invite", "roster.csv", "--url", "example.edu"], "is no address"),
        (["invite", "--revoke", "s99"], "has no link"),
    ],
)
def test_a_wrong_call_gets_one_line(service, arguments, cause):
    run = run_forked(*arguments, cwd=service.course)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert cause in run.stderr


def test_an_install_without_the_extra_says_what_to_install(service):
    code = "import sys; sys.modules['uvicorn'] = None; from grader.cli import main; main(['serve'])"
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=service.course, capture_output=True, text=True, timeout=60
    )
    assert run.returncode == 2 and run.stderr.endswith("`service` extra.\n")
