const steps = JSON.parse(document.getElementById("frames").textContent);
const input = document.getElementById("step");

function show() {
  const step = steps[input.value];
  document.querySelectorAll(".region").forEach((path, k) => path.setAttribute("d", step.regions[k]));
  document.getElementById("caption").textContent = step.caption;
  document.getElementById("equation").textContent = step.equation;
}

input.addEventListener("input", show);
show();
