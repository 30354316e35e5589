const all = (selector) => [...document.querySelectorAll(selector)];
const search = document.getElementById("search");
let chosenSubject = null;

function applyFilters() {
  const statuses = new Set(all("#filters input:checked").map((box) => box.value));
  const terms = search.value.toLowerCase().split(/\s+/);
  const matches = ({ dataset }) =>
    statuses.has(dataset.status) && terms.every((term) => dataset.words.toLowerCase().includes(term));

  for (const row of all("#matrix tbody tr")) {
    const chips = [...row.querySelectorAll(".chip")];
    for (const chip of chips) {
      chip.toggleAttribute("data-dimmed", !matches(chip));
      if (chip.dataset.subject) chip.setAttribute("aria-pressed", chip.dataset.subject === chosenSubject);
    }
    row.hidden = !chips.some(matches);
  }
  for (const card of all(".subject")) card.hidden = card.dataset.subject !== chosenSubject;
  for (const card of all(".cause")) {
    card.hidden = chosenSubject === null ? !matches(card) : card.dataset.subject !== chosenSubject;
  }
  document.getElementById("failures")?.toggleAttribute("hidden", all(".cause").every((card) => card.hidden));
  document.getElementById("nothing").hidden = all("#matrix tbody tr").some((row) => !row.hidden);
}

function choose(chip) {
  chosenSubject = chip.dataset.subject === chosenSubject ? null : chip.dataset.subject;
  applyFilters();
  document.querySelector(".subject:not([hidden])")?.scrollIntoView({ block: "nearest", behavior: "smooth" });
}

async function copy(button) {
  const code = button.previousElementSibling;
  // Where the browser keeps the clipboard from the page, the selection is ready for the keyboard.
  getSelection().selectAllChildren(code);
  const copied = await navigator.clipboard?.writeText(code.textContent).then(() => true, () => false);
  button.textContent = copied ? "Copied" : "Selected";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function switchTheme() {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

document.addEventListener("input", () => {
  chosenSubject = null;
  applyFilters();
});
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.matches(".chip")) choose(button);
  else if (button?.matches(".copy")) copy(button);
  else if (button?.id === "theme") switchTheme();
});
