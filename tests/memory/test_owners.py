"""Correct programs that hand an owner of device memory around get no finding, and faulty ones get theirs."""

import pytest

from fixer import api
from fixer.settings import Settings

ALLOCATE = "int* p = nullptr; cudaMalloc(&p, 128);"
# Each gives the type `B`, `make()`, and `raw(owner)` for its pointer.
OWNERS = {
    "movable": """struct B { int* p = nullptr; B() {} explicit B(int n) { cudaMalloc(&p, n); } ~B() { cudaFree(p); }
        B(B&& o) noexcept : p(o.p) { o.p = nullptr; }
        B& operator=(B&& o) noexcept { std::swap(p, o.p); return *this; } };
        B make() { return B(128); } int* raw(const B& b) { return b.p; }""",
    "deep": """struct B { int* p = nullptr; B() { cudaMalloc(&p, 128); } ~B() { cudaFree(p); } B(const B& o) : B() {}
        B& operator=(const B& o) { return *this; } };
        B make() { B b; return b; } int* raw(const B& b) { return b.p; }""",
    "unique": f"""struct Free {{ void operator()(int* p) const {{ cudaFree(p); }} }};
        using B = std::unique_ptr<int, Free>;
        B make() {{ {ALLOCATE} return B(p); }} int* raw(const B& b) {{ return b.get(); }}""",
    "shared": f"""using B = std::shared_ptr<int>; B make() {{ {ALLOCATE} return B(p, cudaFree); }}
        int* raw(const B& b) {{ return b.get(); }}""",
    "boxed": """struct O { int* p; O() { cudaMalloc(&p, 128); } O(const O&) = delete; ~O() { cudaFree(p); } };
        using B = std::unique_ptr<O>; B make() { return std::make_unique<O>(); }
        int* raw(const B& b) { return b->p; }""",
    "shared box": """struct O { int* p; O() { cudaMalloc(&p, 128); } O(const O&) = delete; ~O() { cudaFree(p); } };
        using B = std::shared_ptr<O>; B make() { auto b = std::make_shared<O>(); return b; }
        int* raw(const B& b) { return b->p; }""",
}
# What stands ahead of `main`, and its statements.
RIGHT = {
    "moved": ("", "B a = make(); B b = std::move(a); use(raw(b));"),
    "moved out of a block": ("", "B a; { B b = make(); a = std::move(b); } use(raw(a));"),
    "assigned": ("", "B a; a = make(); a = make(); use(raw(a));"),
    "passed on": ("B pass(B b) { return b; }", "B a = pass(make()); use(raw(a));"),
    "returned by move": ("B get() { B b = make(); return std::move(b); }", "B a = get(); use(raw(a));"),
    "auto result": ("auto get() { B b = make(); return b; }", "auto a = get(); use(raw(a));"),
    "lambda's result": ("", "auto get = [] { B b = make(); return b; }; B a = get(); use(raw(a));"),
    "generic lambda's result": ("", "auto pass = [](auto b) { return b; }; B a = pass(make()); use(raw(a));"),
    "lambda's parameter": ("", "auto run = [](B b) { use(raw(b)); }; B a = make(); run(std::move(a));"),
    "function's result": ("", "std::function<B()> get = make; B a = get(); use(raw(a));"),
    "picked": (
        "B get(bool c) { B a = make(), b = make(); if (c) return a; return b; }",
        "B a = get(rand()); use(raw(a));",
    ),
    "conditional": ("", "B a = rand() ? make() : make(); use(raw(a));"),
    "temporary": ("", "use(raw(make()));"),
    "bound temporary": ("", "const B& a = make(); use(raw(a));"),
    "forwarding reference": ("", "auto&& a = make(); use(raw(a));"),
    "bound member": ("struct S { B b; }; S get() { return {make()}; }", "const B& a = get().b; use(raw(a));"),
    "temporary's member": ("struct S { B b; }; S get() { return {make()}; }", "B a = get().b; use(raw(a));"),
    "member": ("struct S { B b; S(B b) : b(std::move(b)) {} };", "S s(make()); use(raw(s.b));"),
    "returned in a struct": (
        "struct S { B b; }; S get() { B b = make(); return S{std::move(b)}; }",
        "S s = get(); use(raw(s.b));",
    ),
    "pair": (
        "auto get() { B b = make(); return std::make_pair(std::move(b), 1); }",
        "auto [a, n] = get(); use(raw(a));",
    ),
    "braced pair": ("std::pair<B, int> get() { return {make(), 1}; }", "auto two = get(); use(raw(two.first));"),
    "tie": ("std::tuple<B, int> get() { return {make(), 1}; }", "B a; int n; std::tie(a, n) = get(); use(raw(a));"),
    "bound struct": ("struct S { B a, b; }; S get() { return {make(), make()}; }", "auto [a, b] = get(); use(raw(b));"),
    "optional": ("std::optional<B> get() { B b = make(); return b; }", "auto a = get(); use(raw(*a));"),
    "optional's emplace": ("", "std::optional<B> a; a.emplace(make()); use(raw(*a)); a.reset();"),
    "vector": ("", "std::vector<B> all; { B b = make(); all.push_back(std::move(b)); } use(raw(all[0]));"),
    "vector in a loop": (
        "",
        "std::vector<B> all; for (int i = 0; i < 9; ++i) all.push_back(make()); for (auto& b : all) use(raw(b));",
    ),
    "taken from a vector": (
        "",
        "B a; { std::vector<B> all; all.push_back(make()); a = std::move(all.back()); } use(raw(a));",
    ),
    "array": ("", "B all[2] = {make(), make()}; for (auto& b : all) use(raw(b));"),
    "map": ("", 'std::map<std::string, B> all; { B b = make(); all["a"] = std::move(b); } use(raw(all.at("a")));'),
    "map's emplace": ("", "std::map<int, B> all; all.emplace(1, make()); for (auto& [key, b] : all) use(raw(b));"),
    "list": ("", "std::list<B> all; { B b = make(); all.push_back(std::move(b)); } use(raw(all.front()));"),
    "capture": ("auto get() { B b = make(); return [b = std::move(b)] { use(raw(b)); }; }", "auto run = get(); run();"),
    "swapped": ("", "B a = make(); { B b = make(); std::swap(a, b); } use(raw(a));"),
    "swapped in a loop": (
        "",
        "B a = make(), b = make(); for (int i = 0; i < 5; ++i) { use(raw(a)); std::swap(a, b); }",
    ),
    "replaced in a loop": (
        "",
        "B a = make(); for (int i = 0; i < 5; ++i) { B b = make(); use(raw(a)); a = std::move(b); }",
    ),
    "exchanged": ("", "B a = make(); B b = std::exchange(a, make()); use(raw(a)); use(raw(b));"),
    "forwarded": (
        "template <class T> struct W { B b; W(T&& t) : b(std::forward<T>(t)) {} };",
        "W<B> w(make()); use(raw(w.b));",
    ),
    "forwarded local": (
        "template <class T> B keep(T&& t) { B b = std::forward<T>(t); return b; }",
        "B a; { B b = make(); a = keep(std::move(b)); } use(raw(a));",
    ),
    "global": ("B kept; void fill() { B b = make(); kept = std::move(b); }", "fill(); use(raw(kept));"),
    "static": ("const B& get() { static B b = make(); return b; }", "use(raw(get())); use(raw(get()));"),
    "unseen function": ("void keep(B); int* last();", "{ B b = make(); keep(std::move(b)); } use(last());"),
    "on the heap": ("", "B* a = new B(make()); use(raw(*a)); delete a;"),
}
WRONG = {
    "dead temporary": ("", "int* p = raw(make()); use(p);"),
    "dead local": ("int* get() { B b = make(); return raw(b); }", "use(get());"),
}


def rules_found(folder, owner, ahead, statements):
    path = folder / "main.cu"
    path.write_text(
        "__global__ void fill(int* out) { out[threadIdx.x] = 1; }\n"
        "void use(int* p) { fill<<<1, 32>>>(p); cudaDeviceSynchronize(); }\n"
        f"{OWNERS[owner]}\n{ahead}\nvoid run_all() {{ {statements} }}\nint main() {{ run_all(); }}\n"
    )
    report = api.check([str(path)], Settings(root=str(folder)), cache=False)
    assert not report.skipped
    return [each.rule for each in report.findings]


@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("way", RIGHT)
def test_a_right_use_is_silent(tmp_path, way, owner):
    assert rules_found(tmp_path, owner, *RIGHT[way]) == []


@pytest.mark.parametrize("owner", OWNERS)
@pytest.mark.parametrize("way", WRONG)
def test_memory_dies_with_its_owner(tmp_path, way, owner):
    assert rules_found(tmp_path, owner, *WRONG[way]) == ["use-after-free"]
