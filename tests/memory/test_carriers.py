"""A pointer is followed through each way that C++ has to carry it: from `p` to `q`, past a decoy."""

import pytest

from fixer import api
from fixer.settings import Settings

# What stands ahead of `main`, and the statements that make `q`.
CARRIERS = {
    "auto result": ("auto pass(int* a) { return a; }", "auto q = pass(p) + 0;"),
    "auto result's member": (
        "struct S { int* a; int* get() { return a; } }; auto make(int* a) { return S{a}; }",
        "int* q = make(p).get();",
    ),
    "pair": ("", "std::pair<int*, int*> two{decoy, p}; int* q = two.second;"),
    "make_pair": ("", "auto two = std::make_pair(decoy, p); int* q = std::get<1>(two);"),
    "deduced pair": ("", "auto two = std::pair{decoy, p}; int* q = two.second;"),
    "tuple": ("", "std::tuple<int, int*, int*> all(1, p, decoy); int* q = std::get<1>(all);"),
    "tie": ("", "int *q, *r; std::tie(r, q) = std::make_tuple(decoy, p);"),
    "bound struct": ("struct S { int* a; int* b; };", "auto [r, q] = S{decoy, p};"),
    "bound result": ("auto make(int* a) { return std::tuple{3, a}; }", "const auto [count, q] = make(p);"),
    "bound reference": (
        "struct S { int* a; int* b; };",
        "S s{decoy, decoy}; auto& [a, b] = s; b = p; int* q = s.b;",
    ),
    "bound copy": ("struct S { int* a; int* b; };", "S s{decoy, p}; auto [a, b] = s; b = decoy; int* q = s.b;"),
    "bound array": ("", "int* two[2] = {decoy, p}; auto [r, q] = two;"),
    "optional": ("", "std::optional<int*> held; held = p; int* q = held ? *held : decoy;"),
    "optional's value": ("", "std::optional<int*> held = p; int* q = held.value_or(decoy);"),
    "empty optional": ("", "std::optional<int*> held = decoy; held.reset(); int* q = held.value_or(p);"),
    "optional struct": (
        "struct S { int* a; }; std::optional<S> find(int* a) { if (!a) return std::nullopt; return S{a}; }",
        "int* q = find(p)->a;",
    ),
    "map": ("", 'std::map<std::string, int*> all; all["a"] = p; all["b"] = decoy; int* q = all.at("a");'),
    "map by number": ("", "std::unordered_map<int, int*> all{{4, decoy}, {7, p}}; int* q = all[7];"),
    "map by a passed name": (
        "int* get(std::map<std::string, int*>& all, const std::string& name) { return all.find(name)->second; }",
        'std::map<std::string, int*> all; all.emplace("a", p); all.insert({"b", decoy}); int* q = get(all, "a");',
    ),
    "map keeps the first": (
        "",
        "std::map<int, int*> all; all.emplace(1, p); all.emplace(1, decoy); int* q = all[1];",
    ),
    "map's loop": (
        "",
        "std::map<int, int*> all; all[1] = decoy; for (auto& [key, a] : all) a = p; int* q = all[1];",
    ),
    "deque": ("", "std::deque<int*> all; all.push_back(decoy); all.push_back(p); int* q = all.back();"),
    "listed loop": ("", "int *q = decoy, *r = decoy; for (int** each : {&q, &r}) *each = p;"),
    "loop's last": ("", "int* q = nullptr; for (int* each : {decoy, p}) q = each;"),
    "odd swaps": ("", "int *q = decoy, *r = p; for (int i = 0; i < 5; ++i) std::swap(q, r);"),
    "even swaps": ("", "int *q = p, *r = decoy; for (int i = 0; i < 4; ++i) { int* t = q; q = r; r = t; }"),
    "capture by value": ("", "int* r = p; auto get = [r] { return r; }; r = decoy; int* q = get();"),
    "capture by reference": ("", "int* r = decoy; auto get = [&] { return r; }; r = p; int* q = get();"),
    "named capture": ("", "auto get = [kept = p] { return kept; }; int* q = get();"),
    "mutable capture": ("", "int* q = p; auto set = [q, decoy]() mutable { q = decoy; }; set();"),
    "returned lambda": ("auto keep(int* a) { return [=] { return a; }; }", "auto get = keep(p); int* q = get();"),
    "function": ("", "std::function<int*()> get = [&] { return p; }; int* q = get();"),
    "function parameter": (
        "void give(int* a, const std::function<void(int*)>& take) { take(a); }",
        "int* q; give(p, [&](int* a) { q = a; });",
    ),
    "queued functions": (
        "",
        "int* q; std::vector<std::function<void()>> jobs; jobs.push_back([&] { q = decoy; });"
        "jobs.emplace_back([&] { q = p; }); for (auto& job : jobs) job();",
    ),
    "generic lambda": ("struct S { int* a; };", "auto get = [](const auto& s) { return s.a; }; int* q = get(S{p});"),
    "fold": (
        "template <class... T> void set(int* a, T*&... all) { ((all = a), ...); }",
        "int *q = decoy, *r = decoy; set(p, r, q);",
    ),
    "fold over copies": (
        "template <class... T> void set(int* a, T*... all) { ((all = a), ...); }",
        "int* q = p; set(decoy, q);",
    ),
    "for_each": ("", "int* all[2] = {}; std::for_each(all, all + 2, [&](int*& a) { a = p; }); int* q = all[1];"),
    "reference wrapper": ("", "int* q = decoy; auto r = std::ref(q); r.get() = p;"),
    "inherited constructor": (
        "struct B { int* a; explicit B(int* a) : a(a) {} }; struct D : B { using B::B; };",
        "D d(p); int* q = d.a;",
    ),
    "base in braces": ("struct B { int* a; }; struct D : B { int* b; };", "D d{{decoy}, p}; int* q = d.b;"),
    "base's value in braces": (
        "struct B { int *a, *b; }; struct D : B { int* c; };",
        "B b{decoy, p}; D d{b, decoy}; int* q = d.b;",
    ),
    "deduced class": ("template <class T> struct W { T a; W(T a) : a(a) {} };", "W w(p); int* q = w.a;"),
    "two templates of one class": (
        "template <class T> struct V { T* a; }; template <class T> T* in(V<T> v) { return v.a; }"
        "template <class T> T* out(V<T> v) { return in(v); }",
        "int* q = out(V<int>{p});",
    ),
    "partial specialisation": (
        "template <class T> struct P { static T get(T a) { return nullptr; } };"
        "template <class T> struct P<T*> { static T* get(T* a) { return a; } };",
        "int* q = P<int*>::get(p);",
    ),
    "same type": (
        "template <class T> T* pick(T* a, T* b) { if constexpr (std::is_same_v<T, int>) return a; else return b; }",
        "int* q = pick(p, decoy);",
    ),
    "another type": (
        "template <class T> int* pick(int* a, int* b) { return std::is_same<T, float>::value ? a : b; }",
        "int* q = pick<__half>(decoy, p);",
    ),
    "conditional type": (
        "struct A { int* a; }; struct B { int* a; };",
        "std::conditional_t<true, A, B> s{p}; int* q = s.a;",
    ),
    "character": ("int* pick(char c, int* a, int* b) { return c == 'a' ? a : b; }", "int* q = pick('a', p, decoy);"),
    "named by text": (
        'int* pick(const std::string& s, int* a, int* b) { return s == "a" ? a : b; }',
        'int* q = pick("b", decoy, p);',
    ),
    "shared struct": ("struct S { int* a; };", "auto s = std::make_shared<S>(S{p}); auto t = s; int* q = t->a;"),
    "static member": ("struct S { static inline int* a = nullptr; };", "S::a = p; int* q = S::a;"),
    "singleton": (
        "struct S { int* a; static S& it() { static S s; return s; } };",
        "S::it().a = p; int* q = S::it().a;",
    ),
    "curious base": (
        "template <class D> struct B { int* get() { return static_cast<D*>(this)->a; } }; struct D : B<D> { int* a; };",
        "D d; d.a = p; int* q = d.get();",
    ),
    "member pointer": ("struct S { int *a, *b; };", "S s{decoy, p}; int* S::*which = &S::b; int* q = s.*which;"),
    "initialiser list": (
        "int* last(std::initializer_list<int*> all) { int* r = nullptr; for (int* a : all) r = a; return r; }",
        "int* q = last({decoy, p});",
    ),
    "union": ("union U { int* a; long b; };", "U u; u.a = p; int* q = u.a;"),
    "union's other member": ("union U { int* a; void* b; };", "U u; u.a = decoy; u.b = p; int* q = u.a;"),
    "unnamed union": ("struct U { union { int* a; int* b; }; };", "U u; u.a = decoy; u.b = p; int* q = u.a;"),
    "lambda's reference": ("", "int* q = decoy; auto it = [&]() -> int*& { return q; }; it() = p;"),
    "refilled vector": (
        "",
        "std::vector<int*> all{decoy}; all.clear(); for (int i = 0; i < 3; ++i) all.push_back(p); int* q = all[0];",
    ),
    "swapped arrays": ("", "int *a[1] = {decoy}, *b[1] = {p}; std::swap(a, b); int* q = a[0];"),
    "kept address": ("void remember(int**); void update();", "int* q; remember(&q); q = decoy; update();"),
    "kept reference": ("", "int* q; auto r = std::ref(q); q = decoy; r.get() = p;"),
    "thread": (
        "int *shared, *wanted; void* work(void*) { shared = wanted; return 0; }",
        "shared = decoy; wanted = p; pthread_t t; pthread_create(&t, 0, work, 0); pthread_join(t, 0); int* q = shared;",
    ),
    "constraint": (
        "template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0> int* f(T, int* a, int*) { return a; }"
        "template <class T, std::enable_if_t<!std::is_integral_v<T>, int> = 0> int* f(T, int*, int* b) { return b; }",
        "int* q = f(1.0, decoy, p);",
    ),
    "wrapped count": ("", "unsigned n = 0; --n; int* q = n > 0 ? p : decoy;"),
    "variant": ("", "std::variant<int, int*> held = p; int* q = std::get<int*>(held);"),
}
# These lose the pointer, which must cost no more than a miss.
NOT_FOLLOWED = {
    *("bound array", "deque", "for_each", "reference wrapper"),
    *("partial specialisation", "member pointer", "initialiser list", "variant"),
    *("unnamed union", "swapped arrays", "kept address", "kept reference", "thread", "constraint", "wrapped count"),
}
PROGRAM = """
__global__ void fill(int* out) {{ out[threadIdx.x] = 1; }}
{ahead}
int main() {{
    int host[32], *device;
    cudaMalloc(&device, sizeof(host));
    int *p = {meant}, *decoy = {other};
    {statements}
    {ending}
}}
"""
LAUNCH = "fill<<<1, 32>>>(q); cudaDeviceSynchronize();"
USES = {
    "host": ("host", "device", f"{LAUNCH} cudaFree(device);", ["host-pointer-to-kernel"]),
    "device": ("device", "host", f"{LAUNCH} cudaFree(q);", []),
    "freed": ("device", "host", "cudaFree(device); cudaFree(q);", ["double-free"]),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_pointer_is_followed(tmp_path, carrier, use):
    (ahead, statements), (meant, other, ending, expected) = CARRIERS[carrier], USES[use]
    if carrier in NOT_FOLLOWED:
        expected = []
    path = tmp_path / "main.cu"
    path.write_text(PROGRAM.format(ahead=ahead, statements=statements, meant=meant, other=other, ending=ending))
    report = api.check([str(path)], Settings(root=str(tmp_path), select=("bugs", "leak")), cache=False)
    assert ([each.rule for each in report.findings], report.skipped) == (expected, [])
