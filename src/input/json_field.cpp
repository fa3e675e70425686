/* json_field.cpp: simdjson's On Demand parser, for C. It converts no number, so none is rounded. */
#include "input/json_field.h"

#include <new>
#include <simdjson.h>

using simdjson::error_code;
namespace ondemand = simdjson::ondemand;

static_assert(JSON_PADDING_BYTES >= simdjson::SIMDJSON_PADDING);

struct json_parser {
    ondemand::parser parser;
};

json_parser *json_parser_new(void)
{
    return new (std::nothrow) json_parser;
}

void json_parser_free(json_parser *parser)
{
    delete parser;
}

static error_code take_value(ondemand::value value, ondemand::json_type type, json_field *out)
{
    std::string_view token = value.raw_json_token(), text;
    token = token.substr(0, token.find_last_not_of(" \t\r\n") + 1);
    if (type == ondemand::json_type::string) {
        if (error_code error = value.get_string().get(text))
            return error;
    } else if (type == ondemand::json_type::number) {
        if (token.find_first_not_of("0123456789+-.eE") != token.npos)
            return simdjson::NUMBER_ERROR;
        text = token;
    } else if (token == "null") {
        text = "";
    }
    *out = {out->n_matches + 1, text.data(), text.size()};
    return simdjson::SUCCESS;
}

/* Visits every field, so that an object that is cut short or has the name twice is noticed. */
static error_code search(ondemand::object object, std::string_view name, json_field *out)
{
    for (auto field : object) {
        std::string_view key;
        if (error_code error = field.unescaped_key().get(key))
            return error;
        bool is_outer = name.size() > key.size() && name[key.size()] == '.';
        if (key != (is_outer ? name.substr(0, key.size()) : name))
            continue;
        ondemand::value value;
        ondemand::json_type type;
        ondemand::object inner;
        error_code error = field.value().get(value);
        if (error || (error = value.type().get(type)))
            return error;
        if (!is_outer || type == ondemand::json_type::null)
            error = take_value(value, type, out);
        else if (type == ondemand::json_type::object && !(error = value.get_object().get(inner)))
            error = search(inner, name.substr(key.size() + 1), out);
        if (error)
            return error;
    }
    return simdjson::SUCCESS;
}

const char *json_field_find(json_parser *parser, const char *text, size_t size, const char *name,
                            json_field *out)
{
    *out = {};
    ondemand::document document;
    ondemand::object object;
    error_code error = parser->parser.iterate(text, size, size + JSON_PADDING_BYTES).get(document);
    if (error || (error = document.get_object().get(object)) || (error = search(object, name, out)))
        return simdjson::error_message(error);
    return document.current_location().error() ? nullptr : "More follows the object.";
}
