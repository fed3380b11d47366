for (const address of process.argv.slice(2)) {
  const calls = [
    ...["/200?a=%2f+b", "/204", "/304", "/404", "/302"].map((path) => ["GET", path]),
    ["HEAD", "/200"],
    ["PUT", "/200", "x".repeat(2_000_000)],
    ["POST", "/201", new Blob(["in ", "chunks"]).stream()],
  ];
  const results = [];
  for (const [method, path, body] of calls) {
    const answer = await fetch(`http://${address}${path}`, { method, body, duplex: "half" });
    const headers = [...answer.headers].filter(([name]) => !["date", "connection"].includes(name));
    const text = await answer.text();
    results.push(answer.status, headers, text.length, text.slice(0, 40));
  }
  console.log(JSON.stringify(results));
}
