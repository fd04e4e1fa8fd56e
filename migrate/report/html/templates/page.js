const all = (selector, root = document) => [...root.querySelectorAll(selector)];

for (const list of all("[data-list]")) {
  const search = list.querySelector("input"), kind = list.querySelector("select");
  if (!search) continue;
  const items = all("[data-item]", list);

  const filter = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    for (const item of items) {
      const text = item.dataset.item.toLowerCase();
      item.hidden = !(words.every((word) => text.includes(word)) && ["", item.dataset.kind].includes(kind.value));
    }
    const shown = items.filter((item) => !item.hidden).length;
    for (const group of all("[data-group]", list)) {
      const count = all("[data-item]:not([hidden])", group).length;
      group.hidden = !count;
      group.querySelector(".count").textContent = count.toLocaleString("en");
      if (search.value) group.open = shown <= 25;
    }
    list.querySelector("output").value = `${shown.toLocaleString("en")} of ${items.length.toLocaleString("en")}`;
  };
  search.oninput = kind.oninput = filter;
  list.clear = () => { search.value = kind.value = ""; filter(); };
  filter();

  list.querySelector("[data-expand]").onclick = ({ target }) => {
    const open = target.textContent === "Expand all";
    for (const details of all("details:not([hidden])", list)) details.open = open;
    target.textContent = open ? "Collapse all" : "Expand all";
  };

  for (const heading of all("[data-sort]", list)) {
    heading.onclick = () => {
      const column = Number(heading.dataset.sort);
      const rising = heading.className ? heading.className === "falling" : column === 0;
      const value = (item) => item.dataset.values.split(" ")[column - 1];
      const compare = (a, b) => (column ? value(a) - value(b) : a.dataset.item.localeCompare(b.dataset.item));
      for (const other of all("[data-sort]", list)) other.className = "";
      heading.className = rising ? "rising" : "falling";
      heading.closest(".grid").append(...items.sort((a, b) => (rising ? compare(a, b) : compare(b, a))));
    };
  }
}

// A link may lead to something that is folded or filtered out.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target?.tagName !== "DETAILS") return;
  if (target.hidden) target.closest("[data-list]").clear();
  target.open = true;
}
reveal(location.hash);

document.addEventListener("click", async ({ target }) => {
  const link = target.closest("a[href^='#']");
  if (link) reveal(link.hash);
  if (!target.matches(".fix button")) return;
  const fix = target.previousElementSibling;
  getSelection().selectAllChildren(fix);
  target.textContent = await navigator.clipboard?.writeText(fix.textContent).then(() => "Copied", () => "") || "Selected";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

// Paper cannot be unfolded, so it gets every blocker and warning.
let unfolded = [];
onbeforeprint = () => {
  unfolded = all("[data-group]:not([open])").filter((group) => !group.querySelector("summary .info"));
  for (const group of unfolded) group.open = true;
};
onafterprint = () => unfolded.forEach((group) => (group.open = false));
