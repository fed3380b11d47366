import sys

import requests

for way in sys.argv[1:]:
    address, _, proxy = way.partition(",")
    session = requests.Session()
    session.proxies = {"http": f"http://{proxy}"} if proxy else {}
    calls = [
        ("GET", it, None) for it in ["/200?a=%2f+b", "/204", "/304", "/404", "/302"]
    ]
    calls += [("HEAD", "/200", None), ("PUT", "/200", b"x" * 2_000_000)]
    calls += [("POST", "/201", iter([b"in ", b"chunks"]))]
    results = []
    for method, path, body in calls:
        answer = session.request(method, f"http://{address}{path}", data=body)
        headers = sorted(it for it in answer.headers.items() if it[0] != "date")
        results += [answer.status_code, headers, len(answer.content), answer.text[:40]]
    print(results)
