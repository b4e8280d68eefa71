{# Only the names of the assignment and the students need escaping. Escaping all takes twice as long. #}
{% autoescape false %}
{% macro totals(count) -%}
tests="{{ count.total() }}" failures="{{ count["failure"] }}" errors="{{ count["error"] }}" skipped="{{ count["skipped"] }}"
{%- endmacro %}
<?xml version="1.0" encoding="utf-8"?>
<testsuites name="{{ name|escape }}" {{ totals(total) }}>
{% for id, cases in suites.items() %}
{% set student = id|printable|escape %}
 <testsuite name="{{ student }}" {{ totals(counts[id]) }}>
{% for exercise, element, cause, score in cases %}
  <testcase classname="{{ student }}" name="{{ exercise }}">
{%- if score %}<failure type="{{ cause }}" message="{{ cause }}: {{ score }}"/>
{%- elif element %}<{{ element }} message="{{ cause }}"/>{% endif %}</testcase>
{% endfor %}
 </testsuite>
{% endfor %}
</testsuites>
{% endautoescape %}
