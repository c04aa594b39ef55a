// Sends the review to the service and shows its answer. A user's words only ever become text nodes.

const form = document.querySelector("form");
const button = form.querySelector("button");
const field = (id) => document.getElementById(id);

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  // Half of an emoji, as left by a careless cut, would be refused.
  const text = field("review").value.replace(/\p{Surrogate}/gu, "\ufffd");
  const names = field("aspects").value.split(/[,\uff0c\u3001]/).map((name) => name.trim());
  const named = [...new Set(names.filter(Boolean))];
  field("result").hidden = button.disabled = true;
  say("Reading the review\u2026");
  try {
    show(text, await (named.length || field("aspects").required ? judge(text, named) : find(text)));
  } catch (error) {
    say(error.message, true);
  } finally {
    button.disabled = false;
  }
});

field("review").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) button.click();
});

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (field("token")) headers.Authorization = `Bearer ${field("token").value.trim()}`;
  if (/[^ -~]/.test(headers.Authorization ?? "")) throw new Error("The token is wrong.");
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch(
    () => Promise.reject(new Error("The service does not answer. Check that it is running.")),
  );
  const answer = await response.json().catch(() => ({})); // A proxy's error is not JSON.
  if (!answer.results) throw new Error(answer.detail ?? `The service answered ${response.status}.`);
  return answer.results;
}

// `find` and `judge` both give the aspects, the title of the table's last column, and any warning.

async function find(text) {
  const [result] = await post("extract", { texts: [text] });
  const aspects = result.aspects.map((aspect) => ({
    ...aspect,
    words: aspect.opinions.map((opinion) => opinion.text).join(", "),
  }));
  return { aspects, title: "Opinion words", warning: result.skipped };
}

async function judge(text, named) {
  const results = await post("predict", { inputs: named.map((aspect) => ({ text, aspect })) });
  const aspects = results.map((aspect) => ({
    ...aspect,
    end: aspect.start === null ? null : endOf(text, aspect.start, aspect.aspect),
    opinions: [],
    words: aspect.skipped ?? aspect.note ?? "",
  }));
  return { aspects, title: "Note" };
}

// /predict gives only a start. The text may space the aspect differently, or have its plural.
function endOf(text, start, aspect) {
  const words = aspect.split(/\s+/).map((word) => `.{${[...word].length}}`);
  const match = new RegExp(`^${words.join("\\s+")}\\p{M}*(?:e?s\\b)?`, "iu").exec(
    [...text].slice(start).join(""),
  );
  return start + [...(match?.[0] ?? aspect)].length;
}

function show(text, { aspects, title, warning }) {
  field("marked").replaceChildren(...marked(text, aspects));
  field("words").textContent = aspects.some((aspect) => aspect.words) ? title : "";
  const table = field("result").querySelector("table");
  table.tBodies[0].replaceChildren(...aspects.map(row));
  table.hidden = !aspects.length;
  field("result").hidden = false;
  const count = ["No aspect", "1 aspect"][aspects.length] ?? `${aspects.length} aspects`;
  say(warning ? `${count}: ${warning}.` : `${count}.`, Boolean(warning));
}

// The service counts code points, whereas a JavaScript string counts an emoji as two.
function marked(text, aspects) {
  const characters = [...text];
  const owners = characters.map(() => null);
  const opinions = aspects.flatMap((aspect) => aspect.opinions);
  for (const span of [...opinions, ...aspects]) {
    if (span.start !== null) owners.fill(span, span.start, span.end);
  }
  const nodes = [];
  for (let start = 0, end = 0; start < characters.length; start = end) {
    const owner = owners[start];
    while (end < characters.length && owners[end] === owner) end++;
    const words = characters.slice(start, end).join("");
    if (!owner) nodes.push(words);
    else if (owner.polarity) nodes.push(element("mark", words, owner.polarity, owner.polarity));
    else nodes.push(element("u", words, "", "opinion"));
  }
  return nodes;
}

function row({ aspect, polarity, probabilities, words }) {
  const name = element("th", aspect);
  name.scope = "row";
  const verdict = element("td", polarity ? "" : "not judged");
  if (polarity) {
    const percent = `${Math.round(100 * probabilities[polarity])}%`;
    verdict.append(element("mark", polarity, polarity), " ", element("span", percent, "note"));
  }
  const line = element("tr", "");
  line.append(name, verdict, element("td", words));
  return line;
}

function element(tag, textContent, className = "", title = "") {
  return Object.assign(document.createElement(tag), { textContent, className, title });
}

function say(textContent, isWarning = false) {
  Object.assign(field("message"), { textContent, className: isWarning ? "warning" : "note" });
}
