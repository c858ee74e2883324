from foldline.upstream.table import ModelTable, Window


def test_the_table_tells_a_shared_window_from_an_input_limit_and_never_speaks_for_ollama():
    table = ModelTable()
    assert table.window("gpt-4o") == table.window("openai/gpt-4o") == Window(128_000, shared=True)
    assert table.window("gpt-5") == Window(272_000, shared=False)
    assert (table.window("ollama/llama3"), table.window("sample_spec")) == (None, None)
