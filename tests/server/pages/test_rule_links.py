"""The links from a prediction's page to its rules."""

from support.pages import build_resource_path, extract_texts, fetch_page, find_top_prediction


def test_running_a_shared_rule_returns_only_the_predicted_triple(demo_server):
    prediction = fetch_page(demo_server, build_resource_path(find_top_prediction(demo_server, "kg:nextActivity")))
    links = prediction.xpath("//a[.='Run the rule']/@href")
    assert links
    for link in links:
        results = fetch_page(demo_server, link)
        assert len(results.xpath("//tbody/tr")) == 1
        assert extract_texts(prediction, "//h1/a")[0] in extract_texts(results, "//td")[2]
